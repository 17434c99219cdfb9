"""Hooks are registered again and again."""

import ast
import dataclasses

from labkit.diagnosis import edits
from labkit.diagnosis.leaks import Leak
from labkit.diagnosis.wording import leak_finding
from labkit.model.report import Finding
from labkit.model.trace import Trace
from labkit.model.units import format_size, plural


def explain(trace: Trace, leak: Leak) -> Finding | None:
    holding = leak.holding
    if holding.role != "hooks":
        return None
    hooks = plural(holding.length or 0, "hook")
    return leak_finding(
        trace,
        leak,
        "accumulated-hooks",
        "gains hooks that are never removed",
        evidence=f"{hooks} run on every call, and keep {format_size(holding.total)}.",
        fix="Register the hook once, outside the loop, or remove it when you are done with it.",
        edit=_edit(leak.place.source if leak.place else None),
    )


def absorb_their_output(leaks: list[Leak]) -> list[Leak]:
    """What piled-up hooks store is part of the same fault."""
    remaining = list(leaks)
    for hooks in [leak for leak in leaks if leak.holding.role == "hooks" and leak.holding.hook]:
        for leak in list(remaining):
            if leak.holding.role != "hooks" and leak.place and leak.place.function == hooks.holding.hook:
                remaining.remove(leak)
                position = remaining.index(hooks)
                hooks = remaining[position] = dataclasses.replace(
                    hooks,
                    holding=dataclasses.replace(
                        hooks.holding, tensors=hooks.holding.tensors + leak.holding.total
                    ),
                    gained=dataclasses.replace(
                        hooks.gained, tensors=hooks.gained.tensors + leak.gained.total
                    ),
                )
    return remaining


def _edit(source: str | None) -> str | None:
    statement = edits.parse(source)
    if not source or "register_" not in source:
        return None
    if isinstance(statement, ast.Assign):
        return f"{edits.assigned_name(source) or 'handle'}.remove()  # after use"
    return f"handle = {source}\n...\nhandle.remove()" if isinstance(statement, ast.Expr) else None
