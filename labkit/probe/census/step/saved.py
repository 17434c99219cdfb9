"""What the live autograd graphs have saved, and in or after which module each tensor was made."""

import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ...autograd import inputs_of, saved_tensors
from ..buffers import tensor_field, views_of_tensor
from .models import Models, Module

_SECONDS = 1.0  # of CPU time, for each of the two passes


@dataclass(frozen=True)
class Saved:
    tensor: Any
    operation: str
    module: Module | None  # the last one before it whose parameters were used
    is_for_untrained: bool  # no optimizer updates that module, though its parameters need gradients


def saved_in_graphs(tensors: Iterable[Any], models: Models) -> Iterator[Saved]:
    """In the order of the forward pass. Parameters are left out."""
    module, is_for_untrained = None, False
    nodes = _nodes_below(tensors)
    deadline = time.process_time() + _SECONDS
    for node in nodes:
        if time.process_time() > deadline:
            return
        leaves = [source.variable for source in inputs_of(node) if _is_leaf(source)]
        kept = [(tensor, _buffer_of(tensor)) for tensor in saved_tensors(node)]
        for buffer in (buffer for _, buffer in kept if buffer in models.by_buffer):
            module = models.by_buffer[buffer]
        for buffer in (buffer for buffer in map(_buffer_of, leaves) if buffer in models.by_buffer):
            module = models.by_buffer[buffer]
            is_for_untrained = models.updated is not None and buffer not in models.updated
        operation = re.sub(r"Backward\d*$", "", type(node).__name__)
        for tensor, buffer in kept:
            if buffer not in models.by_buffer:
                yield Saved(tensor, operation, module, is_for_untrained)


def _nodes_below(tensors: Iterable[Any]) -> list[Any]:
    deadline = time.process_time() + _SECONDS
    pending = [node for tensor in tensors if (node := tensor_field(tensor, "grad_fn")) is not None]
    seen: dict[int, Any] = {}
    while pending and time.process_time() < deadline:
        node = pending.pop()
        if id(node) not in seen and not _is_leaf(node):
            seen[id(node)] = node
            pending += inputs_of(node)
    return sorted(seen.values(), key=lambda node: node._sequence_nr())


def _is_leaf(node: Any) -> bool:
    return type(node).__name__ == "AccumulateGrad"


def _buffer_of(tensor: Any) -> int:
    return next((view.buffer for view in views_of_tensor(tensor)), 0)
