"""Notice that no rank of a distributed job advances, and see where each one stands."""

import dataclasses
import time
from collections.abc import Callable, Mapping

from labkit.model.frame import is_at_breakpoint
from labkit.model.trace import Hang, StuckProcess
from labkit.probe.counters import BATCHES
from labkit.recording.hangs import describe_stuck
from labkit.recording.links import Link

# Gives the job's hang. It takes the ranks that stand still, any hang of their children, and whether
# all of the job's ranks are here.
JudgeRanks = Callable[[Hang | None, Hang | None, bool], Hang | None]


class StandstillWatch:
    def __init__(self, hang_after: float, judge: JudgeRanks) -> None:
        self._judge = judge
        self.standstill: Hang | None = None
        self.world_size: int | None = None
        self._ranks_seen: set[int | None] = set()
        self._hang_after = hang_after
        self._progress: dict[int, object] = {}
        self._waited = 0.0
        self._describe_at = hang_after
        self._checked_at = time.monotonic()

    def explain(self, of_children: Hang | None) -> Hang | None:
        """The job's hang, if it has one."""
        return self._judge(self.standstill, of_children, len(self._ranks_seen) == self.world_size)

    def check(self, links: Mapping[int, Link]) -> None:
        now = time.monotonic()
        elapsed, self._checked_at = min(now - self._checked_at, 1.0), now
        ranks = [link for link in links.values() if link.is_rank]
        for link in ranks:
            self._ranks_seen.add(link.rank)
            self.world_size = link.world_size
        progress: dict[int, object] = {
            link.pid: (link.counts, link.collectives, link.subgroups) for link in ranks
        }
        # Ranks that only leave, as after a collective's timeout, do not end a standstill.
        if not progress.items() <= self._progress.items():
            self.standstill, self._waited, self._describe_at = None, 0.0, self._hang_after
            self._progress = progress
        elif ranks and (len(progress) == len(self._progress) or not self.standstill):
            self._waited += elapsed
            # Once it is explained, keep those stacks. Later ones could show the ranks being ended.
            if self._waited >= self._describe_at and not self._judge(self.standstill, None, True):
                self._describe_at = self._waited + self._hang_after
                seen = tuple(sorted(map(self._describe_rank, ranks), key=lambda process: process.rank or 0))
                is_debugged = any(is_at_breakpoint(process.stack) for process in seen)
                self.standstill = None if is_debugged else Hang(self._waited, seen)
            elif self.standstill:
                self.standstill = dataclasses.replace(self.standstill, waited=self._waited)

    def _describe_rank(self, link: Link) -> StuckProcess:
        """A rank that is being ended gives no stack. Its earlier stack is then kept."""
        seen = dataclasses.replace(
            describe_stuck(link),
            collectives=link.collectives,
            subgroups=link.subgroups,
            batches=link.counts[BATCHES],
        )
        earlier = {process.pid: process for process in self.standstill.stuck} if self.standstill else {}
        return seen if seen.stack else earlier.get(link.pid, seen)
