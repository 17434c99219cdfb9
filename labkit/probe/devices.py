"""The allocator's counters on CUDA and MPS, read without ever initialising a device."""

import sys
from typing import Any

from ..model.trace import DeviceSample


def loaded_torch() -> Any:
    """The torch module if the job has finished importing it, else None."""
    torch = sys.modules.get("torch")
    return None if getattr(getattr(torch, "__spec__", None), "_initializing", False) else torch


def read_devices() -> list[DeviceSample]:
    """The devices on which this process holds memory."""
    torch = loaded_torch()
    if torch is None:
        return []
    devices = []
    if torch.cuda.is_initialized():
        # The current device is per thread, so each is asked for by its index.
        for index in range(torch.cuda.device_count()):
            statistics = torch.cuda.memory_stats_as_nested_dict(index)  # one call, and no flattening
            allocated, reserved = (
                statistics[f"{name}_bytes"]["all"]["current"] for name in ("allocated", "reserved")
            )
            if reserved:
                uuid = str(getattr(torch.cuda.get_device_properties(index), "uuid", ""))
                devices.append(DeviceSample(f"cuda:{index}", allocated, reserved, uuid=uuid))
    if _may_use_mps(torch) and (allocated := torch.mps.current_allocated_memory()):
        devices.append(DeviceSample("mps", allocated, torch.mps.driver_allocated_memory()))
    return devices


def _may_use_mps(torch: Any) -> bool:
    # Metal does not survive a fork, and a loader's worker has no business with it.
    return bool(
        torch.backends.mps.is_built()
        and torch.utils.data.get_worker_info() is None
        and not torch.mps._is_in_bad_fork()
        and torch.backends.mps.is_available()
    )


def device_limit(name: str) -> int:
    """The most that this process may allocate on a device that it already uses."""
    torch = loaded_torch()
    if name == "mps":
        return int(torch.mps.recommended_max_memory())
    index = int(name.partition(":")[2])
    fraction = getattr(torch.cuda, "get_per_process_memory_fraction", lambda _: 1.0)(index)
    return int(torch.cuda.get_device_properties(index).total_memory * fraction)
