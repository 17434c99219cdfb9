"""Rewrite the storing statement into its fix, where that can be done safely."""

import ast
import re
from collections.abc import Callable

_STORING_METHODS = ("append", "appendleft", "add", "put", "insert", "setdefault")
_ONE_VALUE = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp, ast.UnaryOp)


def parse(source: str | None) -> ast.stmt | None:
    try:
        statements = ast.parse(source or "").body
    except (SyntaxError, ValueError):
        return None
    return statements[0] if len(statements) == 1 else None


def call_on_stored(source: str | None, method: str) -> str | None:
    """`kept.append(x)` becomes `kept.append(x.method())`, and likewise for assignments."""
    return _replace_stored(source, lambda value: ast.Call(ast.Attribute(value, method), [], []))


def wrap_stored(source: str | None, function: str) -> str | None:
    """`self.x = y` becomes `self.x = function(y)`."""
    if not isinstance(parse(source), ast.Assign):
        return None
    return _replace_stored(source, lambda value: ast.Call(ast.Name(function), [value], []))


def assigned_name(source: str | None) -> str | None:
    """What a plain assignment, or a call such as `append`, stores into."""
    statement = parse(source)
    if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name | ast.Attribute):
        return ast.unparse(statement.targets[0])
    if call := _storing_call(statement):
        return ast.unparse(call.func.value)  # type: ignore[attr-defined]
    return None


def builds_on_itself(source: str) -> bool:
    """Whether it is like `x += y` or `x = cat([x, y])`, or is no assignment at all."""
    statement = parse(source)
    if not isinstance(statement, ast.Assign):
        return True
    target = ast.unparse(statement.targets[0])
    joins = re.search(r"cat|stack|append|pad", source)
    return bool(joins) or any(ast.unparse(part) == target for part in ast.walk(statement.value))


def _replace_stored(source: str | None, change: Callable[[ast.expr], ast.expr]) -> str | None:
    statement = parse(source)
    if (call := _storing_call(statement)) and isinstance(call.args[-1], _ONE_VALUE):
        call.args[-1] = change(call.args[-1])
    elif isinstance(statement, ast.AugAssign | ast.Assign) and isinstance(statement.value, _ONE_VALUE):
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Tuple | ast.List):
            return None
        statement.value = change(statement.value)
    else:
        return None
    edited = ast.unparse(statement) if statement else ""
    return edited if "'" in (source or "") else edited.replace("'", '"')  # the user's own quotes


def _storing_call(statement: ast.stmt | None) -> ast.Call | None:
    call = statement.value if isinstance(statement, ast.Expr) else None
    if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.args:
        return call if call.func.attr in _STORING_METHODS else None
    return None
