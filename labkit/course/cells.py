"""The code cells of the lessons, with the names that each one defines and needs."""

import ast
import json
import re
import symtable
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class LessonCell:
    id: str
    source: str
    heading: str  # of the section that it is in

    @property
    def first_line(self) -> str:
        return self.source.partition("\n")[0]


def read_cells(notebook: Path) -> list[LessonCell]:
    cells, heading = [], ""
    for cell in json.loads(notebook.read_bytes())["cells"]:
        source = "".join(cell["source"])
        if cell["cell_type"] == "code":
            cells.append(LessonCell(cell.get("id", ""), source, heading))
        elif headings := re.findall(r"^#+ (.+)", source, re.MULTILINE):
            heading = headings[-1]
    return cells


def defined_names(source: str) -> set[str]:
    return _definitions(_scope_of(source))


def needed_names(source: str) -> set[str]:
    """The global names that the cell uses and does not define, also inside its functions."""
    scope = _scope_of(source)
    return set(_global_reads(scope)) - _definitions(scope)


def _definitions(scope: symtable.SymbolTable) -> set[str]:
    return {one.get_name() for one in scope.get_symbols() if one.is_assigned() or one.is_imported()}


def _global_reads(scope: symtable.SymbolTable) -> Iterator[str]:
    for symbol in scope.get_symbols():
        if symbol.is_referenced() and symbol.is_global():
            yield symbol.get_name()
    for inner in scope.get_children():
        yield from _global_reads(inner)


def _scope_of(source: str) -> symtable.SymbolTable:
    source = re.sub(r"\A%%monitor (\w+).*", r"\1 = None", source)  # the magic defines that name
    source = re.sub(r"^[%!].*", "", source, flags=re.MULTILINE)
    # From Python 3.12, a comprehension's variables are listed in the scope around it.
    tree = _ComprehensionsAsGenerators().visit(ast.parse(source))
    return symtable.symtable(ast.unparse(tree), "<cell>", "exec")


class _ComprehensionsAsGenerators(ast.NodeTransformer):
    def generic_visit(self, node: ast.AST) -> ast.AST:
        node = super().generic_visit(node)
        if isinstance(node, ast.DictComp):
            return ast.GeneratorExp(ast.Tuple([node.key, node.value], ast.Load()), node.generators)
        if isinstance(node, ast.ListComp | ast.SetComp):
            return ast.GeneratorExp(node.elt, node.generators)
        return node
