"""Read an autograd node without changing it or running anything."""

import functools
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .devices import loaded_torch


def inputs_of(node: Any) -> list[Any]:
    return [source for source, _ in node.next_functions if source is not None]


def saved_tensors(node: Any) -> Iterator[Any]:
    """What `node` still keeps for the backward pass. A value that a hook packed is left out."""
    torch = loaded_torch()
    read = _read_in_place if hasattr(torch._C._autograd.SavedTensor, "data") else _unpack_without_hooks
    kind: Any = type(node)
    for name in _saved_fields(kind):
        try:
            values = read(node, name)
        except RuntimeError:  # it is freed, or packed
            continue
        yield from (value for value in values if issubclass(type(value), torch.Tensor))


def _read_in_place(node: Any, name: str) -> list[Any]:
    return [slot.data for slot in _each(getattr(node, name)) if slot is not None]


def _unpack_without_hooks(node: Any, name: str) -> list[Any]:
    """For torch before 2.10. A hook is stopped as it is called: checkpointing's would run the model again."""

    def refuse(_frame: FrameType, event: str, _: object) -> None:
        if event == "call":
            raise RuntimeError

    is_custom = name == "_raw_saved_tensors" and hasattr(type(node), "saved_tensors")
    field, profiler = "saved_tensors" if is_custom else name.removeprefix("_raw"), sys.getprofile()
    sys.setprofile(refuse)
    try:
        saved = getattr(node, field)
    finally:
        sys.setprofile(profiler)
    return _each(saved)


def _each(saved: Any) -> list[Any]:
    return list(saved) if type(saved) is tuple else [saved]


@functools.lru_cache(maxsize=1024)
def _saved_fields(kind: Any) -> tuple[str, ...]:
    return tuple(name for name in dir(kind) if name.startswith("_raw_saved_"))
