"""Decide when to ask a process for a census: often while it grows, and seldom otherwise."""

import dataclasses
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import psutil

from labkit.model.codec import decode
from labkit.model.holdings import Census
from labkit.model.trace import ProcessSample, Sample
from labkit.model.units import MB
from labkit.recording.links import Link

MOST_CENSUSES = 240
_NEW_HIGH = 3 * MB
_WORKER_START_UP = 12 * MB
_BYTES_PER_DESCRIPTOR = 100_000  # so that open files and workers piling up count as growth too
# Dear censuses would come too seldom to judge a short job, so the first seconds' worth come faster.
_EAGER_SECONDS = 2.0
_EAGER_DUTY = 0.25
_IDLE_DUTY = 0.004
_IDLE_INTERVAL = 1.5
_ANSWER_SECONDS = 5.0


@dataclass
class _Schedule:
    high: int
    asked_at: float = 0.0
    pause: float = 0.0
    spent: float = 0.0
    growing_since: float | None = None
    grew_at: float = 0.0
    flat_looks: int = 0
    has_been_asked: bool = False


class Censuses:
    def __init__(self, interval: float, duty: float) -> None:
        self.taken: tuple[Census, ...] = ()
        self._interval, self._duty = interval, duty
        self._schedules: dict[int, _Schedule] = {}
        self._taking = threading.Lock()

    def take_due(self, links: Mapping[int, Link], sample: Sample, clock: Callable[[], float]) -> bool:
        """Take the census that is most overdue, if any is. Returns whether one was taken."""
        self._schedules = {pid: schedule for pid, schedule in self._schedules.items() if pid in links}
        now = clock()
        delays = {
            process.pid: self._overdue_by(process, links[process.pid].is_rank, sample, now)
            for process in sample.processes
            if process.pid in links and links[process.pid].is_listening
        }
        pid = max(delays, key=delays.__getitem__, default=None)
        if pid is None or delays[pid] < 0:
            return False
        schedule = self._schedules[pid]
        taken = self.take(links[pid], clock, sample.counts, patience=1.0)
        schedule.asked_at = clock()
        if taken:
            census, has_grown, cpu_seconds = taken
            # A rare long look is paid for by the ordinary ones around it.
            schedule.pause = min(census.pause, 2 * schedule.pause + 0.01) if schedule.pause else census.pause
            schedule.spent += cpu_seconds  # not the pause, or a busy machine would get fewer looks
            schedule.has_been_asked = True
            schedule.flat_looks += 1
            if has_grown:
                _note_growth(schedule, now)
        return taken is not None

    def take(
        self,
        link: Link,
        clock: Callable[[], float],
        counts: tuple[int, ...],
        patience: float,
        is_last: bool = False,
    ) -> tuple[Census, bool, float] | None:
        with self._taking:
            answer = link.ask("census", patience + _ANSWER_SECONDS, patience=patience, is_last=is_last)
            if answer is None:
                return None
            found, has_grown, counters, cpu_seconds = answer
            if link.worker is None:
                counts = link.since_start(counters)
            census = dataclasses.replace(
                decode(Census, found),
                pid=link.pid,
                worker=link.worker,
                rank=link.rank,
                seconds=clock(),
                counts=counts,
            )
            self.taken = _thinned((*self.taken, census))
            return census, has_grown, cpu_seconds

    def _overdue_by(self, process: ProcessSample, is_rank: bool, sample: Sample, now: float) -> float:
        is_main = is_rank or process is sample.processes[0]
        level = process.memory.anonymous or process.memory.rss
        if is_main:
            level += (process.memory.shmem or 0) + sample.device_memory
            level += _BYTES_PER_DESCRIPTOR * _descriptors(process.pid) + _NEW_HIGH * len(sample.processes)
        schedule = self._schedules.setdefault(
            process.pid, _Schedule(level + (0 if is_main else _WORKER_START_UP))
        )
        if level > schedule.high + _NEW_HIGH:
            schedule.high = level
            _note_growth(schedule, now)
        since = schedule.growing_since
        # Go on for a while after growth stops, so as to see the plateau.
        if (
            since is not None
            and schedule.flat_looks >= 3
            and now - schedule.grew_at > (schedule.grew_at - since) / 3
        ):
            since = schedule.growing_since = None
        if since is not None:
            duty = _EAGER_DUTY if schedule.spent < _EAGER_SECONDS else self._duty
            gap = max(self._interval, schedule.pause / duty, (now - since) / 25)
        elif is_main or schedule.has_been_asked:
            gap = max(_IDLE_INTERVAL, schedule.pause / _IDLE_DUTY, now / 50)
        else:
            return -1
        return now - schedule.asked_at - gap


def _note_growth(schedule: _Schedule, now: float) -> None:
    schedule.grew_at, schedule.flat_looks = now, 0
    if schedule.growing_since is None:
        schedule.growing_since = now


def _descriptors(pid: int) -> int:
    try:
        return psutil.Process(pid).num_fds()
    except psutil.Error:
        return 0


def _thinned(censuses: tuple[Census, ...]) -> tuple[Census, ...]:
    """When there are too many, drop the one that lies closest between its process's neighbours."""
    if len(censuses) <= MOST_CENSUSES:
        return censuses
    by_pid: dict[int, list[Census]] = {}
    for census in censuses:
        by_pid.setdefault(census.pid, []).append(census)
    if len(by_pid) > MOST_CENSUSES // 12:  # workers go first, and of those the ones that ended long ago
        oldest = min(by_pid, key=lambda pid: (by_pid[pid][-1].worker is None, by_pid[pid][-1].seconds))
        return tuple(census for census in censuses if census.pid != oldest)
    gaps = [
        (after.seconds - before.seconds, id(census))
        for own in by_pid.values()
        for before, census, after in zip(own, own[1:], own[2:-4], strict=False)
    ]
    _, dropped = min(gaps)
    return tuple(census for census in censuses if id(census) != dropped)
