"""Shared memory that no process has touched or mapped, such as batches that wait in a loader's queue."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from labkit.system.proc_files import names_in

_FOLDER = "/dev/shm"
_BLOCK = 512


def queued_bytes(pids: Collection[int], in_pss: int) -> int:
    """What these processes keep in shared memory beyond the `in_pss` bytes that their PSS counts."""
    sizes = {status.st_ino: status.st_blocks * _BLOCK for status in _segments(pids)}
    if not sizes:
        return 0
    mapped = {inode for pid in pids for inode in _mapped_inodes(pid)}
    unmapped = sum(size for inode, size in sizes.items() if inode not in mapped)
    # Both are lower bounds: PSS also counts mappings that have no descriptor, and leaves untouched pages out.
    return max(unmapped, sum(sizes.values()) - in_pss)


def _segments(pids: Collection[int]) -> Iterator[os.stat_result]:
    """PyTorch keeps a batch as an open file without a name, or as a file named after its process."""
    paths = [f"{_FOLDER}/{name}" for name in names_in(_FOLDER) if _maker_of(name) in pids]
    for pid in pids:
        for number in names_in(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):  # closed meanwhile
                target = os.readlink(path := f"/proc/{pid}/fd/{number}")
                if target.startswith(_FOLDER) and target.endswith(" (deleted)"):
                    paths.append(path)
    for path in paths:
        with contextlib.suppress(OSError):
            yield os.stat(path)


def _maker_of(name: str) -> int | None:
    match = re.match(r"torch_(\d+)_", name)
    return int(match[1]) if match else None


def _mapped_inodes(pid: int) -> list[int]:
    try:
        return [
            int(inode) for inode in re.findall(rb" (\d+) +/dev/shm/", Path(f"/proc/{pid}/maps").read_bytes())
        ]
    except OSError:
        return []
