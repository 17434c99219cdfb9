"""Samples of a run of any length, in bounded memory."""

import itertools
from collections.abc import Callable
from operator import attrgetter

from labkit.model.trace import Sample

MOST_SAMPLES = 1600
_EXTREMES: tuple[Callable[[Sample], float], ...] = (
    attrgetter("memory"),
    lambda sample: -sample.memory,
    attrgetter("largest_worker"),
    attrgetter("device_memory"),
)


class Timeline:
    """When full, it keeps only the peaks and the floor of each stretch of time."""

    def __init__(self) -> None:
        self.samples: list[Sample] = []

    def append(self, sample: Sample) -> None:
        self.samples.append(sample)
        if len(self.samples) > MOST_SAMPLES:
            self.samples = self._thinned()

    def _thinned(self) -> list[Sample]:
        first, last = self.samples[0], self.samples[-1]
        width = (last.seconds - first.seconds) / (MOST_SAMPLES / 2 / len(_EXTREMES)) or 1.0
        kept = {id(first), id(last)}
        for _, group in itertools.groupby(self.samples, lambda sample: sample.seconds // width):
            stretch = list(group)
            kept.update(id(max(stretch, key=extreme)) for extreme in _EXTREMES)
        return [sample for sample in self.samples if id(sample) in kept]
