"""Weigh the autograd graphs that kept tensors hold.

A node that Python has looked at is freed recursively, so a job whose chain was walked for some
50,000 links crashes when it lets go of it. Only the newest stretch of a long chain is walked, and
only so often; the rest is extrapolated by torch's count of the nodes it has created.
"""

import heapq
import itertools
import time
import weakref
from dataclasses import dataclass, field
from typing import Any

from ..autograd import inputs_of, saved_tensors
from .buffers import tensor_field, views_of_tensor
from .tally import Tally
from .weigher import Graphed

_NODE_BYTES = 600
_MOST_NODES = 6000  # for one holder in one census
_MOST_DEPTH = 2500  # of one walk
_MOST_DEPTH_ALIVE = 10_000  # of all the unfinished walks on graphs that still exist
_LEAF = 2**63


class _Mark:
    """Lives in a node's metadata, and so for exactly as long as the node."""

    def __init__(self, node: Any, depth: int = 0) -> None:
        self.depth = depth
        node.metadata.setdefault("labkit", []).append(self)


# One for the whole process, since it limits how much of a chain is ever walked.
_unfinished: weakref.WeakSet[_Mark] = weakref.WeakSet()


@dataclass
class _Earlier:
    """What the last census found under one name."""

    head: "weakref.ref[_Mark]"
    number: int
    weight: Tally  # of its first tensor's graph
    per_number: Tally  # its growth for each node that torch creates
    per_tensor: Tally  # of each further tensor's graph


@dataclass
class _Walk:
    weight: Tally = field(default_factory=Tally)
    stopped_at: int | None = None  # the number of the newest node that was left out


class GraphScale:
    """Lasts from one census to the next, and keeps no node alive."""

    def __init__(self) -> None:
        self._earlier: dict[str, _Earlier] = {}

    def weigh(self, holders: dict[str, Graphed], claimed: set[int], deadline: float) -> dict[str, Tally]:
        """Each holder's graphs. `claimed` are the buffers that variables hold directly."""
        self._claimed, self._deadline = claimed, deadline
        self._seen: dict[int, Any] = {}
        self._earlier = {key: earlier for key, earlier in self._earlier.items() if earlier.head()}
        try:
            # A name whose earlier graph still lives is what carries it from step to step.
            order = sorted(holders, key=lambda key: key not in self._earlier)
            return {key: self._weigh_holder(key, holders[key]) for key in order}
        finally:
            self._seen = {}

    def _weigh_holder(self, key: str, graphed: Graphed) -> Tally:
        head = tensor_field(graphed[0][0], "grad_fn")
        if head is None:
            return Tally()
        earlier, number = self._earlier.get(key), head._sequence_nr()
        first = self._walk(head, _MOST_NODES)
        per_number = earlier.per_number if earlier else Tally()
        per_tensor = earlier.per_tensor if earlier else Tally()
        if first.stopped_at is None:
            per_tensor = self._average([tensor for tensor, _ in graphed[1:]])
        else:
            if first.stopped_at < number - 50:
                per_number = _scaled(first.weight, 1 / (number - first.stopped_at))
            if earlier and number >= earlier.number:
                first.weight = _scaled(earlier.weight, 1)
                first.weight.add(per_number, number - earlier.number)
            first.weight.estimated = 1
        self._earlier[key] = _Earlier(_mark_head(head), number, first.weight, per_number, per_tensor)
        total = _scaled(first.weight, 1)
        total.add(per_tensor, sum(scale for _, scale in graphed) - 1)
        return total

    def _average(self, tensors: list[Any]) -> Tally:
        total, walked = Tally(), 0
        for tensor in tensors:
            head = tensor_field(tensor, "grad_fn")
            walk = self._walk(head, _MOST_NODES) if head is not None else _Walk()
            total.add(walk.weight)
            walked += 1
            if walk.stopped_at is not None or total.graph_nodes > _MOST_NODES / 3:
                break
        total.estimated = walked < len(tensors)
        return _scaled(total, 1 / max(walked, 1))

    def _walk(self, head: Any, most_nodes: int) -> _Walk:
        """Newest first, so that what was walked is an unbroken stretch of the graph's history."""
        walk = _Walk()
        if id(head) in self._seen:
            return walk
        most_depth = min(_MOST_DEPTH, _MOST_DEPTH_ALIVE - sum(mark.depth for mark in _unfinished))
        ties = itertools.count()
        queue = [(-head._sequence_nr(), 0, head)]
        depths = {id(head): 1}
        deepest = 0
        self._seen[id(head)] = head
        while queue:
            negated, _, node = heapq.heappop(queue)
            depth = depths[id(node)]
            if -negated < _LEAF and (
                depth > most_depth
                or walk.weight.graph_nodes >= most_nodes
                or time.monotonic() > self._deadline
            ):
                walk.stopped_at = -negated
                if deepest:
                    _unfinished.add(_Mark(node, deepest))
                break
            deepest = max(deepest, depth)
            self._count(node, walk.weight)
            for source in inputs_of(node):
                depths[id(source)] = max(depths.get(id(source), 0), depth + 1)
                if id(source) not in self._seen:
                    self._seen[id(source)] = source
                    heapq.heappush(queue, (-source._sequence_nr(), next(ties) + 1, source))
        return walk

    def _count(self, node: Any, weight: Tally) -> None:
        weight.graph += _NODE_BYTES
        weight.graph_nodes += 1
        kept = [node.variable] if type(node).__name__ == "AccumulateGrad" else saved_tensors(node)
        for tensor in kept:
            for view in views_of_tensor(tensor):
                if view.buffer not in self._claimed:
                    self._claimed.add(view.buffer)
                    weight.graph += view.size
                    weight.on_device += view.size * view.on_device


def _mark_head(head: Any) -> "weakref.ref[_Mark]":
    marks = head.metadata.get("labkit")
    return weakref.ref(marks[0] if marks else _Mark(head))


def _scaled(tally: Tally, times: float) -> Tally:
    scaled = Tally()
    scaled.add(tally, times)
    return scaled
