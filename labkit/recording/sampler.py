"""One look at a process tree, from outside."""

from collections.abc import Mapping

from labkit.model.trace import ProcessSample
from labkit.recording.links import Link
from labkit.system.activity import activity_of
from labkit.system.memory import HAS_PSS, read_memory
from labkit.system.processes import Descendants, is_loader_worker


class Sampler:
    def __init__(self, pid: int, server: int | None = None, by_name: bool = False) -> None:
        """`server` is the fork server that `pid` came from, which also adopts its orphans.

        With `by_name`, workers are recognised by their process name, and numbered by age.
        """
        self._by_name = by_name
        self._pid = pid
        self._server = server
        self._descendants = Descendants(server or pid)

    def measure(self, links: Mapping[int, Link]) -> tuple[int, tuple[ProcessSample, ...]] | None:
        """The tree's memory and its processes, or None once the main process has ended."""
        # A fork or an exit between two reads would count shared pages twice, or not at all.
        for _ in range(3):
            others = self._others()
            readings = {pid: read_memory(pid, shares_pages=bool(others)) for pid in (self._pid, *others)}
            lent = self._lent_by_server() if others else 0
            if self._others() == others:
                break
        if readings[self._pid] is None:
            return None
        workers = {pid: link.worker for pid, link in links.items()}
        ranks = {pid: link.rank for pid, link in links.items()}
        if self._by_name:
            workers = {pid: number for number, pid in enumerate(filter(is_loader_worker, others))}
        processes = tuple(
            ProcessSample(pid, reading.memory, workers.get(pid), activity_of(pid), ranks.get(pid))
            for pid, reading in readings.items()
            if reading
        )
        return lent + sum(reading.share for reading in readings.values() if reading), processes

    def _others(self) -> list[int]:
        pids = self._descendants.pids()
        return [pid for pid in pids if pid != self._pid and read_memory(pid, shares_pages=False)]

    def _lent_by_server(self) -> int:
        """The server's share of the pages that the tree uses, so that it weighs what a fresh one would."""
        reading = read_memory(self._server) if self._server and HAS_PSS else None
        return max(reading.share - (reading.memory.private or 0), 0) if reading else 0
