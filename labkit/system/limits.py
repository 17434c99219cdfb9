"""How much memory this process may use before the system ends it."""

import mmap
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

# The limit, the usage, and the prefix of the file cache's keys in memory.stat.
_CGROUP_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
_CGROUP_V2 = ("memory.max", "memory.current", "")


@dataclass(frozen=True, slots=True)
class Limit:
    total: int
    available: int
    source: str  # "host" or "cgroup"


def memory_limit(pid: int | str = "self", root: Path = Path("/")) -> Limit:
    """The tightest of the host's memory and the limits on the process's cgroup and its ancestors."""
    host = psutil.virtual_memory()
    available = min(host.available + _freed_but_uncounted(root), host.total)
    limits = [Limit(host.total, available, "host"), *_cgroup_limits(pid, root)]
    tightest = min(limits, key=lambda limit: limit.total)
    return Limit(tightest.total, min(limit.available for limit in limits), tightest.source)


def _freed_but_uncounted(root: Path) -> int:
    """Linux parks freed pages on per-CPU lists, hundreds of MB of them, and MemAvailable leaves those out."""
    try:
        zones = (root / "proc/zoneinfo").read_text()
    except OSError:
        return 0
    return mmap.PAGESIZE * sum(map(int, re.findall(r"^ +count: +(\d+)$", zones, re.MULTILINE)))


def _cgroup_limits(pid: int | str, root: Path) -> Iterator[Limit]:
    try:
        lines = (root / f"proc/{pid}/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        # A hybrid system has a "0::" line too, so both kinds are tried and the files decide.
        if "memory" in controllers.split(","):
            mount, files = root / "sys/fs/cgroup/memory", _CGROUP_V1
        elif not controllers:
            mount, files = root / "sys/fs/cgroup", _CGROUP_V2
        else:
            continue
        inner = Path(group.lstrip("/"))
        for folder in (inner, *inner.parents):
            if limit := _read_limit(mount / folder, *files):
                yield limit


def _read_limit(folder: Path, limit_file: str, usage_file: str, prefix: str) -> Limit | None:
    try:
        total = int((folder / limit_file).read_text())
        used = int((folder / usage_file).read_text())
        statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    except (OSError, ValueError):  # no such group here, or "max"
        return None
    cache = sum(int(statistics.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
    return Limit(total, max(total - used + cache, 0), "cgroup")
