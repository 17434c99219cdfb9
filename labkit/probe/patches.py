"""Wrap functions of PyTorch and of Python itself, and stay out of the job's tracebacks."""

import contextlib
import functools
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .source import is_labkit_file

Function = Callable[..., Any]


def wrapped(original: Function, hook: Function) -> Function:
    """Stands in for `original`, and calls `hook(original, ...)`."""

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return hook(original, *args, **kwargs)
        except BaseException as error:
            drop_own_frames(error)
            raise

    return wrapper


def drop_own_frames(error: BaseException) -> None:
    entry = error.__traceback__
    while entry is not None and is_labkit_file(entry.tb_frame.f_code.co_filename):
        entry = entry.tb_next
    BaseException.with_traceback(error, entry)


class Patch:
    """A replaced attribute of a class or module, and the way back."""

    def __init__(self, owner: Any, name: str, replacement: object) -> None:
        self._owner, self._name, self._replacement = owner, name, replacement
        self._original = {key: value for key, value in vars(owner).items() if key == name}
        setattr(owner, name, replacement)

    @classmethod
    def around(cls, owner: Any, name: str, hook: Function) -> "Patch":
        return cls(owner, name, wrapped(getattr(owner, name), hook))

    def remove(self) -> None:
        if vars(self._owner).get(self._name) is not self._replacement:
            return  # someone has patched on top of it, and keeps their patch
        if self._original:
            setattr(self._owner, self._name, self._original[self._name])
        else:
            delattr(self._owner, self._name)


class AfterImports:
    """Calls each action once the job has imported its module, or at once if it already has.

    Importing torch for the job would defeat its OMP_NUM_THREADS.
    """

    def __init__(self, actions: dict[str, Callable[[ModuleType], None]]) -> None:
        self._actions = {name: action for name, action in actions.items() if name not in sys.modules}
        sys.meta_path.insert(0, self)
        for name, action in actions.items():
            if name not in self._actions:
                action(sys.modules[name])

    def remove(self) -> None:
        self._actions = {}
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._actions:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            self._act_after(name, spec.loader)
        return spec

    def _act_after(self, name: str, loader: Any) -> None:
        def execute_then_act(execute: Function, module: ModuleType) -> None:
            patch.remove()
            execute(module)
            if action := self._actions.pop(name, None):
                action(module)

        patch = Patch.around(loader, "exec_module", execute_then_act)
