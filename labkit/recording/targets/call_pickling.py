"""Send code that was written in a notebook cell to another process, with its source lines."""

import dis
import importlib
import io
import itertools
import linecache
import marshal
import multiprocessing
import pickle
import sys
from collections.abc import Callable, Iterator
from multiprocessing.reduction import ForkingPickler
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from labkit.model.errors import LabkitError
from labkit.probe.source import cell_name


def pack_call(function: Callable[..., object], args: tuple[object, ...]) -> bytes:
    """Pickle a call, or raise an error that names the variable which cannot be sent."""
    try:
        return dumps((function, args))
    except Exception as error:
        named: dict[str, object] = {getattr(function, "__name__", "fn"): function}
        named |= {f"args[{index}]": value for index, value in enumerate(args)}
        name, value = _blame(named, set()) or ("fn", function)
        raise LabkitError(
            f"`{name}` (of type {type(value).__name__}) cannot be sent to the child process: {error}. "
            "Create it inside the function, or use labkit.monitor(), which runs the code in this process."
        ) from None


def dumps(value: object) -> bytes:
    buffer = io.BytesIO()
    _CellPickler(buffer).dump(value)
    return buffer.getvalue()


def send_cell_code_to_workers() -> None:
    """Make multiprocessing send a cell's classes and functions by value, as spawn needs."""
    ForkingPickler.reducer_override = _reduce_for_worker  # type: ignore[method-assign]


class _MainNamespace:
    """Unpickles as the globals of `__main__`, so that all cell code shares them, as in the kernel."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _main_namespace, ()


class _CellPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._files: dict[str, str] = {}  # by the name under which each is sent

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:  # cloudpickle would drop the file name
            file = value.co_filename
            name = self._name_for(file)
            is_cell = name.startswith("<")
            return _load_code, (marshal.dumps(value), name, linecache.getlines(file) if is_cell else None)
        is_odd_module = isinstance(value, ModuleType) and type(value) is not ModuleType
        if is_odd_module and sys.modules.get(name := value.__name__) is value:  # as torch.backends.cudnn is
            return importlib.import_module, (name,)
        reduced = super().reducer_override(value)
        is_cell_function = type(value) is FunctionType and value.__globals__.get("__name__") == "__main__"
        if is_cell_function and reduced is not NotImplemented:
            make, (code, _, *details), state, _, _, set_state = reduced
            return make, (code, _MainNamespace(), *details), (set_state, state), None, None, _fill_function
        return reduced

    def _name_for(self, file: str) -> str:
        """Cells that run without history, as under nbval, share a number. Each needs a name for its lines."""
        name = plain = cell_name(file) or file
        numbers = itertools.count(2)
        while self._files.setdefault(name, file) != file:
            name = f"{plain[:-1]}.{next(numbers)}>"
        return name


def _main_namespace() -> dict[str, Any]:
    send_cell_code_to_workers()  # what a worker sends back may be of a cell's class too
    return vars(sys.modules["__main__"])


def _fill_function(function: FunctionType, packed: tuple[Any, Any]) -> None:
    set_state, state = packed
    before = dict(function.__globals__)
    set_state(function, state)
    function.__globals__.update(before)  # code that comes back must not reset this process's variables


def _load_code(data: bytes, file: str, lines: list[str] | None) -> CodeType:
    if lines:
        linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
    return _renamed(marshal.loads(data), file)


def _renamed(code: CodeType, file: str) -> CodeType:
    constants = tuple(_renamed(item, file) if type(item) is CodeType else item for item in code.co_consts)
    return code.replace(co_filename=file, co_consts=constants)


def _reduce_for_worker(_: pickle.Pickler, value: Any) -> Any:
    if not isinstance(value, type | FunctionType) or value.__module__ != "__main__":
        return NotImplemented
    is_named = getattr(sys.modules["__main__"], value.__qualname__, None) is value
    if is_named and multiprocessing.parent_process() is not None:
        return NotImplemented  # it came from the parent, which knows it by that name
    return pickle.loads, (dumps(value),)


def _blame(named: dict[str, Any], seen: set[int]) -> tuple[str, Any] | None:
    """The innermost named thing that cannot be pickled."""
    for name, value in named.items():
        if id(value) not in seen and len(seen) < 10_000:
            seen.add(id(value))
            try:
                dumps(value)
            except Exception:
                is_code = isinstance(value, type | FunctionType)
                if inner := _blame(dict(_parts(name, value)), seen):
                    return inner
                if not is_code:  # code fails only through what it refers to
                    return name, value
    return None


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, FunctionType):
        yield from ((used, value.__globals__.get(used)) for used in _globals_used(value.__code__))
        for variable, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            try:
                yield variable, cell.cell_contents
            except ValueError:  # not assigned yet
                continue
        positional = value.__code__.co_varnames[: value.__code__.co_argcount]
        yield from zip(reversed(positional), reversed(value.__defaults__ or ()), strict=False)
        yield from (value.__kwdefaults__ or {}).items()
    elif isinstance(value, dict):
        yield from ((f"{name}[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"{name}[{index}]", item) for index, item in enumerate(value))
    elif hasattr(value, "func") and hasattr(value, "keywords"):  # functools.partial
        yield from (("fn", value.func), (f"{name}.args", value.args), *value.keywords.items())
    elif hasattr(value, "__self__") and hasattr(value, "__func__"):
        yield from (("self", value.__self__), (name, value.__func__))
    else:
        attributes = getattr(value, "__dict__", {}).items()
        public = [(key, item) for key, item in attributes if not key.startswith("_") or callable(item)]
        yield from ((f"{name}.{key}", item) for key, item in public)
        if type(value).__module__ == "__main__":
            yield type(value).__name__, type(value)


def _globals_used(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_used(constant)
