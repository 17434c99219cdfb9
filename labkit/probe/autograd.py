"""Read an autograd node without changing it or running anything."""

import functools
from collections.abc import Iterator
from typing import Any

from .devices import loaded_torch


def inputs_of(node: Any) -> list[Any]:
    return [source for source, _ in node.next_functions if source is not None]


def saved_tensors(node: Any) -> Iterator[Any]:
    """What `node` still keeps for the backward pass. A value that a hook packed is left out.

    `_saved_*` would unpack them, which under activation checkpointing runs the forward pass again.
    """
    tensor_type = loaded_torch().Tensor
    kind: Any = type(node)
    for name in _saved_fields(kind):
        try:
            saved = getattr(node, name)
        except RuntimeError:  # a custom Function's, once freed
            continue
        for slot in saved if isinstance(saved, tuple) else (saved,):
            data = getattr(slot, "data", None)
            if issubclass(type(data), tensor_type):
                yield data


@functools.lru_cache(maxsize=1024)
def _saved_fields(kind: Any) -> tuple[str, ...]:
    return tuple(name for name in dir(kind) if name.startswith("_raw_saved_"))
