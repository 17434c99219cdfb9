"""How much memory a process holds."""

import sys
from dataclasses import dataclass

import psutil

from labkit.model.trace import Memory

HAS_PSS = sys.platform == "linux"


@dataclass(frozen=True, slots=True)
class Reading:
    memory: Memory
    share: int  # what it adds to a sum over processes: its part of the pages that no file backs


def read_memory(pid: int, shares_pages: bool = True) -> Reading | None:
    """Measure a process, or return None if it has ended.

    Telling private from shared pages walks the page tables, at about 10 ms a gigabyte, so a process
    that has nobody to share with is spared that.
    """
    try:
        return _read_proc(pid, shares_pages) if HAS_PSS else _read_portably(pid)
    except (OSError, KeyError, psutil.Error):  # a zombie has no memory fields
        return None


def _read_proc(pid: int, shares_pages: bool) -> Reading:
    status = _kilobyte_fields(f"/proc/{pid}/status")
    rss, anonymous, shmem = status["VmRSS"], status["RssAnon"], status["RssShmem"]
    try:
        pages = _kilobyte_fields(f"/proc/{pid}/smaps_rollup") if shares_pages else None
    except PermissionError:
        pages = None
    if pages is None:
        return Reading(Memory(rss, anonymous, shmem), anonymous + shmem)
    pss, private = pages["Pss"], pages["Private_Dirty"]
    # File-backed pages move with unrelated processes and can be dropped at any time.
    share = pss - pages.get("Pss_File", 0)
    return Reading(Memory(rss, anonymous, shmem, pss, private + pages["Private_Clean"], private), share)


def _read_portably(pid: int) -> Reading:
    process = psutil.Process(pid)
    rss = process.memory_info().rss
    try:
        uss = (getattr(process, "memory_footprint", None) or process.memory_full_info)().uss
    except psutil.AccessDenied:
        return Reading(Memory(rss), rss)
    return Reading(Memory(rss, uss=uss, private=uss), uss)


def _kilobyte_fields(path: str) -> dict[str, int]:
    with open(path, "rb") as file:
        rows = [line.split() for line in file if line.endswith(b" kB\n")]
    return {row[0][:-1].decode(): int(row[1]) * 1024 for row in rows if row[1].isdigit()}
