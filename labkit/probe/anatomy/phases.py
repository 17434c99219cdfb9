"""Split the time of a step into forward passes, backward passes and optimizer steps."""

import bisect
import math
from typing import NamedTuple

from ...model.anatomy import Phase
from .events import Observations, Place, TimeSpan, Touched


class Stretch(NamedTuple):
    phase: Phase
    start: float
    end: float
    is_update: bool = False  # inside an optimizer's `step()`


class Phases:
    def __init__(self, observed: Observations) -> None:
        passes = _backward_passes(observed)
        updates = [_update(step, passes) for step in observed.optimizer_steps]
        self._stretches: list[Stretch] = []
        end = -math.inf
        for stretch in sorted([*passes, *updates], key=lambda stretch: stretch.start):
            if stretch.start < end:  # an optimizer inside another, or inside a backward pass
                continue
            # What comes between backward and the update, such as clipping, belongs to the update.
            before: Phase = "optimizer" if stretch.is_update else "forward"
            self._stretches += [Stretch(before, end, stretch.start), stretch]
            end = stretch.end
        self._stretches.append(Stretch("other" if self._stretches else "forward", end, math.inf))
        self._ends = [stretch.end for stretch in self._stretches]

    def at(self, time: float) -> Stretch:
        return self._stretches[bisect.bisect_left(self._ends, time)]


def _backward_passes(observed: Observations) -> list[Stretch]:
    """A pass goes on until something runs outside its nodes."""
    outside = [
        event.time for event in observed.events if not event.node and isinstance(event.fact, Touched | Place)
    ]
    passes: dict[int, Stretch] = {}
    for node in sorted(observed.nodes, key=lambda node: node.start):
        number = bisect.bisect_left(outside, node.start)
        so_far = passes.get(number, Stretch("backward", node.start, node.end))
        passes[number] = so_far._replace(end=max(so_far.end, node.end))
    return list(passes.values())


def _update(step: TimeSpan, passes: list[Stretch]) -> Stretch:
    """With a closure, as under Lightning, `step()` runs forward and backward before it updates."""
    inside = [stretch.end for stretch in passes if step.start < stretch.start < step.end]
    return Stretch("optimizer", max([step.start, *inside]), step.end, is_update=True)
