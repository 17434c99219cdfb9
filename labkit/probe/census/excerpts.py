"""Copy a statement out of its file exactly, with the lines around it that a diff needs."""

import ast
import linecache

from ...model.source import HolderUse, Item, Span, Store
from ..source import cell_name
from .statements import FunctionNode, Sources, Statement


def store_of(
    statement: Statement, sources: Sources, item: Item | None = None, uses: tuple[HolderUse, ...] = ()
) -> Store | None:
    return _store(statement.file, statement.node, sources, item=item, uses=uses)


def store_of_cache(file: str, line: int, sources: Sources, hits: int) -> Store | None:
    """The decorator of the function that begins at `line`, if it has only that one."""
    for node in ast.walk(sources.tree_of(file) or ast.Pass()):
        if isinstance(node, FunctionNode) and [decorator.lineno for decorator in node.decorator_list] == [
            line
        ]:
            return _store(file, node.decorator_list[0], sources, hits=hits)
    return None


def _store(
    file: str,
    node: ast.AST,
    sources: Sources,
    item: Item | None = None,
    uses: tuple[HolderUse, ...] = (),
    hits: int | None = None,
) -> Store | None:
    tree, lines = sources.tree_of(file), _exact_lines(file)
    if not (tree and lines and isinstance(node, ast.stmt | ast.expr) and node.end_lineno):
        return None  # the head of a `for` loop is no statement of the file
    imports = [
        top for top in tree.body if isinstance(top, ast.Import | ast.ImportFrom) and top.lineno < node.lineno
    ]
    first = next((top for top in imports if getattr(top, "module", "") != "__future__"), None)
    names = [
        alias.name
        for top in imports
        if isinstance(top, ast.Import)
        for alias in top.names
        if not alias.asname
    ]
    head = _span(first, lines) if first else None
    return Store(None if _is_cell(file) else file, _span(node, lines), head, tuple(names), item, uses, hits)


def _is_cell(file: str) -> bool:
    return bool(cell_name(file)) or file.startswith("<")


def _exact_lines(file: str) -> list[str]:
    """With their own line ends. Empty if they are not UTF-8, or not what was parsed."""
    parsed = linecache.getlines(file)
    if _is_cell(file):
        return parsed
    try:
        with open(file, encoding="utf-8", newline="") as stream:
            lines = stream.readlines()
    except (OSError, ValueError):
        return []
    is_same = [line.strip("\ufeff\r\n") for line in lines] == [line.strip("\n") for line in parsed]
    return lines if is_same else []


def _span(node: ast.stmt | ast.expr, lines: list[str]) -> Span:
    def offset(line: int, column: int) -> int:
        """Columns count bytes, and leave out a byte order mark."""
        text = lines[line - 1]
        inside = text.removeprefix("\ufeff").encode()[:column].decode()
        return sum(map(len, lines[first - 1 : line - 1])) + text.startswith("\ufeff") + len(inside)

    last_line = node.end_lineno or node.lineno
    first = max(node.lineno - 1, 1)
    whole = "".join(lines[first - 1 : last_line + 1])
    start, end = offset(node.lineno, node.col_offset), offset(last_line, node.end_col_offset or 0)
    return Span(first, whole[:start], whole[start:end], whole[end:])
