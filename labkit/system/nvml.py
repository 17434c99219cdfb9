"""What the NVIDIA driver says of its devices and their processes. Asking it does not initialise CUDA."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_HOST_PID_NAMESPACE = "pid:[4026531836]"  # the kernel's PROC_PID_INIT_INO
_LISTS = {
    "compute": "nvmlDeviceGetComputeRunningProcesses",
    "graphics": "nvmlDeviceGetGraphicsRunningProcesses",
    "mps": "nvmlDeviceGetMPSComputeRunningProcesses",
}


@dataclass(frozen=True, slots=True)
class GpuUse:
    pid: int  # the host's, which in a container may be another process's
    kind: str  # a key of _LISTS
    bytes: int | None  # unknown on Windows, in WSL 2 and in some MIG set-ups


@dataclass(frozen=True, slots=True)
class Gpu:
    index: int  # as nvidia-smi numbers it
    name: str
    uuid: str
    total: int | None
    used: int | None
    uses: tuple[GpuUse, ...]
    is_listed: bool  # whether the driver would name its processes


def read_gpus() -> list[Gpu]:
    """Empty without a driver. A device that does not answer is left out."""
    try:
        import pynvml
    except ImportError:
        return []
    gpus = []
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            for index in range(pynvml.nvmlDeviceGetCount()):
                with contextlib.suppress(pynvml.NVMLError):
                    gpus.append(_read(pynvml, index))
        finally:
            pynvml.nvmlShutdown()  # counted, so the job's own use of NVML goes on
    return gpus


def pids_are_the_hosts() -> bool:
    try:
        return os.readlink("/proc/self/ns/pid") == _HOST_PID_NAMESPACE
    except OSError:
        return False


def _read(nvml: Any, index: int) -> Gpu:
    handle = nvml.nvmlDeviceGetHandleByIndex(index)
    total = used = None
    with contextlib.suppress(nvml.NVMLError):
        memory = nvml.nvmlDeviceGetMemoryInfo(handle)
        total, used = memory.total, memory.used
    uses: dict[tuple[int, int], GpuUse] = {}
    is_listed = False
    for number, instance in enumerate(list(_mig_instances(nvml, handle)) or [handle]):
        for kind, call in _LISTS.items():
            with contextlib.suppress(nvml.NVMLError):
                # A process that both computes and draws is in two lists, with the same memory.
                for entry in getattr(nvml, call)(instance):
                    uses.setdefault((number, entry.pid), GpuUse(entry.pid, kind, entry.usedGpuMemory))
                is_listed = is_listed or kind == "compute"
    name, uuid = nvml.nvmlDeviceGetName(handle), nvml.nvmlDeviceGetUUID(handle)
    return Gpu(index, name, uuid, total, used, tuple(uses.values()), is_listed)


def _mig_instances(nvml: Any, handle: Any) -> Iterator[Any]:
    with contextlib.suppress(nvml.NVMLError):  # most devices have no MIG
        if nvml.nvmlDeviceGetMigMode(handle)[0] == nvml.NVML_DEVICE_MIG_ENABLE:
            for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
                with contextlib.suppress(nvml.NVMLError):  # an empty slot
                    yield nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index)
