"""Where Python and IPython keep the results and errors of earlier cells, out of the user's sight."""

import builtins
import re
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..source import ipython_shell

CLEAR_OUTPUTS = "`labkit.holders().clear_outputs()`"
CLEAR_TRACEBACK = "`labkit.holders().clear_traceback()`"
UNDERSCORES = ("_", "__", "___")
_RESULT_NAME = re.compile(r"_{1,3}|_\d+")

Slot = tuple[Any, str]  # an object, and the name of its attribute


@dataclass(frozen=True)
class Keeper:
    name: str
    things: tuple[Any, ...]
    release: str


def keepers() -> Iterator[Keeper]:
    """The best known names come first, since a thing is listed under the first that leads to it."""
    shell = ipython_shell()
    if shell:
        yield from _hidden_variables(shell)
    if has_prompt_result():
        yield Keeper("builtins._", (vars(builtins)["_"],), CLEAR_OUTPUTS)
    errors = (getattr(owner, name) for owner, name in error_slots())
    yield Keeper("sys.last_traceback", tuple(errors), CLEAR_TRACEBACK)
    yield Keeper("sys.exc_info()", sys.exc_info()[1:], "leave the `except` block")


def error_slots() -> list[Slot]:
    slots: list[Slot] = [(sys, f"last_{name}") for name in ("traceback", "value", "exc", "type")]
    if shell := ipython_shell():
        slots += [(shell.last_execution_result, name) for name in ("error_in_exec", "error_before_exec")]
        for formatter in (shell.InteractiveTB, shell.SyntaxTB):
            slots += [(formatter, name) for name in ("tb", "pdb", "last_syntax_error")]
    return [(owner, name) for owner, name in slots if getattr(owner, name, None) is not None]


def result_variables(shell: Any) -> list[str]:
    """`_`, `_15` and the like, unless the user has assigned to them."""
    return [name for name in _hidden_names(shell) if _RESULT_NAME.fullmatch(name)]


def stale_copies(shell: Any) -> list[str]:
    """IPython notes the value of each variable that it hides. `del` and `%reset -f out` leave the note."""
    current = set(_hidden_names(shell))
    return [name for name in shell.user_ns_hidden if name not in current]


def has_prompt_result() -> bool:
    """Python's own prompt puts its last result in `builtins._`. gettext puts a function there."""
    return type(vars(builtins).get("_")) not in (types.NoneType, types.FunctionType, types.MethodType)


def _hidden_variables(shell: Any) -> Iterator[Keeper]:
    space, results = shell.user_ns, result_variables(shell)
    for number, value in shell.history_manager.output_hist.items():
        yield Keeper(f"Out[{number}]", (value,), CLEAR_OUTPUTS)
    for name in results:
        yield Keeper(name, (space[name],), CLEAR_OUTPUTS)
    for name in UNDERSCORES:
        yield Keeper(f"get_ipython().displayhook.{name}", (getattr(shell.displayhook, name),), CLEAR_OUTPUTS)
        if name != "_" and name not in results:  # the user's own, but a census skips names like these
            yield Keeper(name, (space.get(name),), f"`del {name}`")
    for name in stale_copies(shell):
        yield Keeper(f'get_ipython().user_ns_hidden["{name}"]', (shell.user_ns_hidden[name],), CLEAR_OUTPUTS)
    last_result = getattr(shell.last_execution_result, "result", None)
    yield Keeper("get_ipython().last_execution_result", (last_result,), CLEAR_OUTPUTS)
    for name in _hidden_names(shell):  # such as those of a start-up file
        if not name.startswith("_") and name not in ("In", "Out"):
            yield Keeper(name, (space[name],), f"`%xdel {name}`")


def _hidden_names(shell: Any) -> list[str]:
    space = shell.user_ns
    return [name for name, value in shell.user_ns_hidden.items() if name in space and space[name] is value]
