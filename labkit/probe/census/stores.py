"""Read from the source which statement stores into a variable."""

import ast
import linecache
import re
import warnings
from collections.abc import Iterable, Iterator

from ...model.frame import Frame
from ..source import describe_line, short_name

_STORING_METHODS = ("append", "appendleft", "extend", "add", "insert", "update", "setdefault", "put", "write")
_LONGEST_STATEMENT = 200


class Sources:
    """Parsed files, for the length of one census."""

    def __init__(self) -> None:
        self._statements: dict[str, list[tuple[ast.stmt, str]]] = {}

    def statement_at(self, file: str, line: int, function: str = "") -> Frame:
        """The statement that covers a line, as one line of text."""
        for statement, _ in self._of(file):
            if (
                statement.lineno <= line <= (statement.end_lineno or 0)
                and statement.end_lineno != statement.lineno
            ):
                text = ast.unparse(statement)
                if len(text) <= _LONGEST_STATEMENT:
                    return Frame(short_name(file), statement.lineno, function, text, True)
        return describe_line(file, line, function)

    def find_store(self, path: Iterable[str], files: Iterable[str], function: str = "") -> Frame | None:
        """The likeliest statement that stores into the last name in `path`; the first file wins a tie."""
        labels = list(path)
        names = [label.lstrip(".") for label in labels if not label.startswith("[")]
        key = re.fullmatch(r'\["(.*)"\]', labels[-1])
        best: tuple[float, str, ast.stmt, str] | None = None
        for file in dict.fromkeys(files):
            for statement, owner in self._of(file):
                if score := _score(statement, names[-1]):
                    score += 2 * (len(names) == 1 and owner == function)
                    score += bool(key and repr(key[1]) in ast.unparse(statement))
                    if best is None or score > best[0]:
                        best = score, file, statement, owner
        return self.statement_at(best[1], best[2].lineno, best[3]) if best else None

    def _of(self, file: str) -> list[tuple[ast.stmt, str]]:
        if file not in self._statements:
            # A cell's magics are not Python.
            text = re.sub(r"(?m)^(\s*)[%!].*$", r"\1pass", "".join(linecache.getlines(file)))
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._statements[file] = list(_simple_statements(ast.parse(text), ""))
            except (SyntaxError, ValueError, RecursionError):
                self._statements[file] = []
        return self._statements[file]


def _simple_statements(node: ast.AST, function: str) -> Iterator[tuple[ast.stmt, str]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr):
            yield child, function
        elif not isinstance(child, ast.expr):
            is_function = isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef)
            yield from _simple_statements(child, child.name if is_function else function)  # type: ignore[attr-defined]


def _score(statement: ast.stmt, name: str) -> float:
    """How much a statement looks like adding to `name`: 0 for not at all, 1 for creating it."""
    for call in ast.walk(statement):
        if isinstance(call, ast.Call) and _is_named(call.func, name):  # as a metric is fed
            return 3
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute):
            if call.func.attr in _STORING_METHODS and _is_named(call.func.value, name):
                return 4
            if name.endswith("_hooks") and re.fullmatch(r"register\w*_hook", call.func.attr):
                return 4
    if isinstance(statement, ast.Expr):
        return 0
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]  # type: ignore[attr-defined]
    flat = [part for target in targets for part in getattr(target, "elts", [target])]
    stored = [target for target in flat if _is_named(target, name)]
    value = statement.value  # type: ignore[attr-defined]
    if not stored or value is None:
        return 0
    reads_itself = any(_is_named(part, name) for part in ast.walk(value))
    if isinstance(statement, ast.AugAssign) or isinstance(stored[0], ast.Subscript) or reads_itself:
        return 4
    return 1 if isinstance(value, ast.Constant) else 1.5


def _is_named(node: ast.AST, name: str) -> bool:
    while isinstance(node, ast.Subscript):
        node = node.value
    return (isinstance(node, ast.Name) and node.id == name) or (
        isinstance(node, ast.Attribute) and node.attr == name
    )
