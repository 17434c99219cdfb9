"""How much memory a process holds."""

import collections
import contextlib
import sys
from dataclasses import dataclass

import psutil

from labkit.model.trace import Memory


@dataclass(frozen=True, slots=True)
class MemoryReading:
    memory: Memory
    share: int  # what it adds to a sum over processes: its part of the pages that no file backs
    shared: int = 0  # the part of `share` that is shared memory


def read_memory(pid: int, shares_pages: bool = True, proc: str = "/proc") -> MemoryReading | None:
    """Measure a process, or return None if it has ended.

    Telling private from shared pages walks the page tables, at about 10 ms per gigabyte. That is
    skipped unless `shares_pages` is set.
    """
    try:
        return _read_proc(f"{proc}/{pid}", shares_pages) if sys.platform == "linux" else _read_portably(pid)
    except (OSError, KeyError, psutil.Error):  # a zombie has no memory fields
        return None


def _read_proc(folder: str, shares_pages: bool) -> MemoryReading:
    status = _kilobyte_fields(f"{folder}/status")
    rss, anonymous, shmem = status["VmRSS"], status.get("RssAnon"), status.get("RssShmem")
    pages = _page_sums(folder) if shares_pages else {}
    if not pages.get("Pss"):
        return MemoryReading(Memory(rss, anonymous, shmem), (anonymous or rss) + (shmem or 0), shmem or 0)
    pss, private = pages["Pss"], pages["Private_Dirty"]
    # File-backed pages move with unrelated processes and can be dropped at any time.
    share = pss - pages.get("Pss_File", 0)
    memory = Memory(
        rss, anonymous or pages.get("Anonymous"), shmem, pss, private + pages["Private_Clean"], private
    )
    return MemoryReading(memory, share, pages.get("Pss_Shmem", shmem or 0))


def _page_sums(folder: str) -> dict[str, int]:
    for name in ("smaps_rollup", "smaps"):  # gVisor and old kernels have only the second
        with contextlib.suppress(FileNotFoundError, PermissionError):
            return _kilobyte_fields(f"{folder}/{name}")
    return {}


def _read_portably(pid: int) -> MemoryReading:
    process = psutil.Process(pid)
    rss = process.memory_info().rss
    try:
        uss = (getattr(process, "memory_footprint", None) or process.memory_full_info)().uss
    except psutil.AccessDenied:
        return MemoryReading(Memory(rss), rss)
    return MemoryReading(Memory(rss, uss=uss, private=uss), uss)


def _kilobyte_fields(path: str) -> dict[str, int]:
    """In bytes. A field that comes several times is summed."""
    sums: dict[str, int] = collections.Counter()
    with open(path, "rb") as file:
        for row in (line.split() for line in file if line.endswith(b" kB\n")):
            if row[1].isdigit():
                sums[row[0][:-1].decode()] += int(row[1]) * 1024
    return dict(sums)
