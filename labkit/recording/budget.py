"""Enforce a memory budget, even if the job never releases the GIL."""

import contextlib
import threading
import time
from collections.abc import Container, Iterable, Sequence

import psutil

from labkit.model.shortage import Side
from labkit.model.trace import Room, Sample
from labkit.model.units import MB
from labkit.recording.links import Link
from labkit.recording.settings import Settings
from labkit.system.memory import read_memory

_GRACE_SECONDS = 3.0  # how long the job may go on running
_MOST_SECONDS = 20.0  # including the time that it is suspended
_GRACE_SHARE, _LEAST_GRACE = 0.25, 150 * MB  # how much more the job may take meanwhile
_POLL_SECONDS = 0.002


def side_over_budget(sample: Sample, settings: Settings) -> Side | None:
    fullest_device = max((device.allocated for device in sample.devices), default=0)
    if settings.max_device_memory and fullest_device > settings.max_device_memory:
        return "device"
    return "host" if settings.max_memory and sample.memory > settings.max_memory else None


def allow_last_look(
    is_taken: threading.Event, sample: Sample, links: Sequence[Link], room: Room | None
) -> None:
    """Wait for the last look, but only while the job hardly grows.

    The job is about to be ended. Until then, each of its processes is suspended except while it must
    answer a question: an operation would otherwise go on filling its result during the look.
    """

    def resident() -> int:
        readings = (read_memory(process.pid, shares_pages=False) for process in sample.processes)
        return sum(reading.share for reading in readings if reading)

    grace = max(_GRACE_SHARE * sample.memory, _LEAST_GRACE)
    most = resident() + min(grace, (room.reachable - sample.memory) / 4 if room else grace)
    deadline, running_seconds = time.monotonic() + _MOST_SECONDS, 0.0
    with contextlib.closing(_Suspension(link.pid for link in links)) as suspension:
        while (before := time.monotonic()) < deadline and running_seconds < _GRACE_SECONDS:
            needed = {link.pid for link in links if link.owes_answer and not link.has_copy_at_work}
            suspension.run_only(needed)
            if is_taken.wait(_POLL_SECONDS) or (needed and resident() > most):
                return
            running_seconds += time.monotonic() - before if needed else 0


class _Suspension:
    def __init__(self, pids: Iterable[int]) -> None:
        self._running: set[psutil.Process] = set()
        for pid in pids:
            with contextlib.suppress(psutil.Error):
                self._running.add(psutil.Process(pid))
        self._all = set(self._running)

    def run_only(self, pids: Container[int]) -> None:
        wanted = {process for process in self._all if process.pid in pids}
        for process in wanted ^ self._running:
            with contextlib.suppress(psutil.Error):
                (process.resume if process in wanted else process.suspend)()
        self._running = wanted

    def close(self) -> None:
        self.run_only({process.pid for process in self._all})
