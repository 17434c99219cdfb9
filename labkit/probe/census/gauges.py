"""The process's own totals, read at the moment of a census."""

import contextlib
import ctypes
import os
import resource
import sys

from ..devices import loaded_torch

_AVERAGE_BLOCK = 64


class _HeapFigures(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in (
            "arena",
            "_1",
            "_2",
            "_3",
            "mapped",
            "_5",
            "_6",
            "in_use",
            "_8",
            "_9",
        )  # struct mallinfo2
    )


_mallinfo = getattr(ctypes.PyDLL(None), "mallinfo2", None)
if _mallinfo:
    _mallinfo.restype = _HeapFigures


def allocated_bytes() -> int | None:
    """What is allocated and not yet freed. Unlike resident memory, fragmentation does not raise it."""
    heap = _mallinfo() if _mallinfo else None
    if heap is None or heap.in_use < 1_000_000:  # another malloc is in charge
        return None
    return int(heap.in_use + heap.mapped + _AVERAGE_BLOCK * sys.getallocatedblocks())


def release_free_pages() -> None:
    """Growth would otherwise go unseen while it refills what earlier work has freed."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))


def resident_and_mapped() -> tuple[int, int | None]:
    try:
        with open("/proc/self/status") as file:
            status = {row[0]: 1024 * int(row[1]) for row in map(str.split, file) if row[-1:] == ["kB"]}
        return status["RssAnon:"] + status["RssShmem:"], status["VmData:"] + status["RssShmem:"]
    except (OSError, KeyError):
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, None  # bytes, on macOS


def spare_descriptors() -> int | None:
    with contextlib.suppress(OSError):
        return resource.getrlimit(resource.RLIMIT_NOFILE)[0] - len(os.listdir("/dev/fd"))
    return None


def device_limit(name: str) -> int:
    """The most that this process may allocate on a device that it already uses."""
    torch = loaded_torch()
    if name == "mps":
        return int(torch.mps.recommended_max_memory())
    index = int(name.partition(":")[2])
    fraction = getattr(torch.cuda, "get_per_process_memory_fraction", lambda _: 1.0)(index)
    return int(torch.cuda.get_device_properties(index).total_memory * fraction)
