"""The one recorder behind trials, monitored cells and scripts. It never runs in the process it measures."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from labkit.model.codec import decode
from labkit.model.trace import DeviceSample, Hang, Outcome, Room, Sample, Trace
from labkit.probe.counters import STEP_COUNTERS
from labkit.recording.censuses import Censuses
from labkit.recording.driver import DriverFigures
from labkit.recording.hangs import HangWatch
from labkit.recording.links import Link, Listener
from labkit.recording.sampler import Sampler
from labkit.recording.standstill import StandstillWatch
from labkit.recording.timeline import Timeline
from labkit.system.limits import memory_limit
from labkit.system.memory import HAS_PSS

# Samples of many workers are dear, and a short job would get too few.
_EAGER_SECONDS, _EAGER_DUTY = 2.0, 0.25
_NO_PSS = "This system has no PSS, so pages that processes share are not counted exactly."


@dataclass(frozen=True)
class Settings:
    label: str = ""
    max_memory: int | None = None
    max_device_memory: int | None = None  # allocated, on any one device
    hang_after: float = 60.0
    stop_on_hang: bool = False
    time_limit: float | None = None
    interval: float = 0.1  # the least time between samples
    duty: float = 0.05  # the most of one core that sampling may take
    census_interval: float = 0.25  # the least time between censuses of a growing process
    census_duty: float = 0.03  # the most of a growing process's time that censuses may take
    from_outside: bool = False  # the job has no probe


class Recorder:
    """Samples on one thread, and questions probes on another, since they may be slow to answer.

    It stops nothing itself: `breach` names the limit that was passed, and `on_breach` acts on it.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.breach: Outcome | None = None
        self._notes: list[str] = [] if HAS_PSS else [_NO_PSS]
        self._listener = Listener(self.note)
        self.address = self._listener.address
        self._links: dict[int, Link] = {}  # replaced, never changed, so other threads can read it
        self._counts = (0,) * STEP_COUNTERS
        self._timeline = Timeline()
        self._devices: tuple[DeviceSample, ...] = ()
        self._driver = DriverFigures()
        self._devices_by_pid: dict[int, tuple[DeviceSample, ...]] = {}
        self._hang: Hang | None = None
        self._standstill_watch = StandstillWatch(settings.hang_after)
        self._censuses = Censuses(settings.census_interval, settings.census_duty)
        self._room: Room | None = None
        self._has_last_census = False
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self._sampler: Sampler | None = None

    def start(
        self, pid: int, server: int | None = None, on_breach: Callable[[], None] = lambda: None
    ) -> None:
        """Take the first sample, and go on in the background."""
        self._pid = pid
        self._on_breach = on_breach
        self._sampler = Sampler(pid, server, by_name=self.settings.from_outside)
        self._hang_watch = HangWatch(pid, self.settings.hang_after)
        self._started_at = self._reviewed_at = time.monotonic()
        self._room_read_at = 0.0
        self._sample()
        for job in (self._sample, self._question):
            self._threads.append(threading.Thread(target=self._repeat, args=(job,), daemon=True))
            self._threads[-1].start()

    def finish(self) -> None:
        """Take a last look, while the job stands still at its end."""
        self._stop_threads()
        if self._sampler and not self.breach:
            self._read_devices()
            self._hang = None
            self._sample()
            self._take_last_census(patience=1)

    @property
    def root(self) -> Link | None:
        return self._links.get(self._pid)

    def close(self) -> None:
        self._stopping.set()
        for link in self._links.values():
            link.hang_up()
        self._stop_threads()
        for link in self._links.values():
            link.close()
        self._listener.close()

    def note(self, text: str) -> None:
        if text not in self._notes and len(self._notes) < 20:
            self._notes.append(text)

    @contextlib.contextmanager
    def faults_as_notes(self, task: str) -> Iterator[None]:
        """labkit's own fault must cost neither the job nor the recording."""
        try:
            yield
        except EOFError:
            raise  # the other end is gone
        except Exception as error:
            self.note(f"labkit failed to {task} ({type(error).__name__}: {error}).")

    def trace(self, outcome: Outcome = "running", error: str | None = None) -> Trace:
        """What has been measured so far. A passed limit overrides the outcome that it led to."""
        standstill = None if (self.breach or outcome) == "finished" else self._standstill_watch.standstill
        return Trace(
            label=self.settings.label,
            outcome=self.breach or outcome,
            samples=tuple(self._timeline.samples),
            budget=self.settings.max_memory,
            hang=self._standstill_watch.explain(self._hang) if standstill else self._hang,
            error=None if self.breach else error,
            notes=tuple(self._notes),
            censuses=self._censuses.taken,
            room=self._room,
            watched_from_outside=self.settings.from_outside,
            world_size=self._standstill_watch.world_size,
            standstill=standstill,
        )

    def _stop_threads(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _repeat(self, job: Callable[[], None]) -> None:
        cost, duty = 0.0, self.settings.duty
        while not self._stopping.wait(max(self.settings.interval, cost / duty - cost)):
            before = time.thread_time()
            with contextlib.suppress(EOFError), self.faults_as_notes("record"):
                job()
            cost = time.thread_time() - before
            duty = max(self.settings.duty, _EAGER_DUTY if time.thread_time() < _EAGER_SECONDS else 0)

    def _sample(self) -> None:
        assert self._sampler is not None
        if self.breach:
            return
        new_links = self._listener.new_links()
        for link in new_links:
            if replaced := self._links.get(link.pid):
                replaced.close()
            self._links = {**self._links, link.pid: link}
        measured = self._sampler.measure(self._links)
        self._count_steps()
        if measured is None:
            return
        memory, processes = measured
        seconds = self._seconds()
        if time.monotonic() - self._room_read_at > 2:
            limit, self._room_read_at = memory_limit(self._pid), time.monotonic()
            self._room = Room(limit.total, limit.source, min(memory + limit.available, limit.total))
        self._timeline.append(Sample(seconds, self._counts, memory, processes, self._devices))
        self._drop_links_except({process.pid for process in processes} | {link.pid for link in new_links})
        fullest_device = max((device.allocated for device in self._devices), default=0)
        levels = (memory, self.settings.max_memory), (fullest_device, self.settings.max_device_memory)
        if any(budget and level > budget for level, budget in levels):
            self._take_last_census(patience=0.2)
            self._pass_limit("over-budget")
        elif self.settings.time_limit and seconds > self.settings.time_limit:
            self._pass_limit("time-limit")

    def _seconds(self) -> float:
        return round(time.monotonic() - self._started_at, 3)

    def _take_last_census(self, patience: float) -> None:
        if self.root and not self._has_last_census:
            self._has_last_census = True
            for link in [link for link in self._links.values() if link is self.root or link.is_rank]:
                self._censuses.take(link, self._seconds, self._counts, patience, is_last=True)

    def _count_steps(self) -> None:
        # The loop may run in a child, as it does under a launcher.
        counts = [link.counts for link in self._links.values() if link.worker is None]
        self._counts = tuple(map(max, zip(self._counts, *counts, strict=True)))

    def _drop_links_except(self, alive: set[int]) -> None:
        ended = [link for pid, link in self._links.items() if pid not in alive]
        self._links = {pid: link for pid, link in self._links.items() if pid in alive}
        for link in ended:
            link.close()

    def _question(self) -> None:
        if self.breach:
            return
        self._read_devices()
        if time.monotonic() - self._reviewed_at > 1:
            self._reviewed_at = time.monotonic()
            for link in self._links.values():
                if link.worker is None and link.is_listening:
                    link.review()
        hang = self._hang_watch.check(self._links)
        if not self.breach:
            self._standstill_watch.check(self._links)
            self._hang = hang
            if self.settings.stop_on_hang and self._standstill_watch.explain(hang):
                self._pass_limit("hung")
        may_look = self._timeline.samples and not (hang or self.breach or self._has_last_census)
        if may_look and self._censuses.take_due(self._links, self._timeline.samples[-1], self._seconds):
            self._hang_watch.overlook_pause()

    def _read_devices(self) -> None:
        trainers = {pid: link for pid, link in self._links.items() if pid == self._pid or link.is_rank}
        known = {pid: devices for pid, devices in self._devices_by_pid.items() if pid in trainers}
        for pid, link in trainers.items():
            if (answer := link.ask("devices", timeout=0.2)) is not None:
                known[pid] = decode(tuple[DeviceSample, ...], answer)
        self._devices_by_pid, self._devices = known, self._driver.add_to(known)

    def _pass_limit(self, outcome: Outcome) -> None:
        self.breach = self.breach or outcome
        self._on_breach()
