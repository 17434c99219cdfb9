"""Each DataLoader worker's memory over its life."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from labkit.model.trace import Sample, Trace


@dataclass
class Life:
    pid: int
    rank: int | None
    samples: list[Sample] = field(default_factory=list)
    private: list[int] = field(default_factory=list)
    anonymous: list[int] = field(default_factory=list)  # private or still shared with the parent
    shmem: list[int] = field(default_factory=list)

    @property
    def copied(self) -> list[int]:
        """Up to a constant, the inherited memory that has become private: new memory is on both sides."""
        return [
            mine - all_ - shmem
            for mine, all_, shmem in zip(self.private, self.anonymous, self.shmem, strict=True)
        ]

    @staticmethod
    def above_start(values: Sequence[int]) -> list[float]:
        """As running highs, since batches in flight make the level itself waver."""
        return [max(high - values[0], 0) + 1 for high in itertools.accumulate(values, max)]


def worker_lives(trace: Trace) -> list[Life]:
    lives: dict[int, Life] = {}
    for sample in trace.samples:
        for process in sample.workers:
            memory = process.memory
            if memory.private is not None and memory.anonymous is not None:
                life = lives.setdefault(process.pid, Life(process.pid, process.rank))
                life.samples.append(sample)
                life.private.append(memory.private)
                life.anonymous.append(memory.anonymous)
                life.shmem.append(memory.shmem or 0)
    return list(lives.values())


def most_at_once(trace: Trace) -> int:
    return max((len(sample.workers) for sample in trace.samples), default=0) or 1
