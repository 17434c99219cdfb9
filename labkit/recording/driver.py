"""What a job's processes say of their devices, together with the driver's own figure."""

import dataclasses
import time
from collections.abc import Mapping, Sequence

from labkit.model.trace import DeviceSample
from labkit.system.nvml import pids_are_the_hosts, read_gpus

_INTERVAL = 1.0


class DriverFigures:
    def __init__(self) -> None:
        self._uses: dict[tuple[str, int], int | None] = {}
        self._due_at = 0.0

    def add_to(self, by_pid: Mapping[int, Sequence[DeviceSample]]) -> tuple[DeviceSample, ...]:
        """One sample per device, summed over the processes that use it."""
        readings = [(pid, device) for pid, devices in by_pid.items() for device in devices]
        is_due = time.monotonic() >= self._due_at
        if is_due and any(device.uuid for _, device in readings) and pids_are_the_hosts():
            # NVML's indices ignore CUDA_VISIBLE_DEVICES, so devices are matched by UUID.
            self._uses = {
                (gpu.uuid.removeprefix("GPU-"), use.pid): use.bytes for gpu in read_gpus() for use in gpu.uses
            }
            self._due_at = time.monotonic() + _INTERVAL
        totals: dict[str, DeviceSample] = {}
        for pid, device in readings:
            key, driver = device.uuid or device.name, self._uses.get((device.uuid, pid))
            # Ranks that each see one device all call it cuda:0.
            is_name_taken = any(other.name == device.name for other in totals.values())
            name = f"{device.name} #{len(totals) + 1}" if is_name_taken else device.name
            # The UUID is left out, since it would identify the machine in a saved run.
            total = totals.get(key, DeviceSample(name, 0, 0, 0))
            totals[key] = dataclasses.replace(
                total,
                allocated=total.allocated + device.allocated,
                reserved=total.reserved + device.reserved,
                driver=None if driver is None or total.driver is None else total.driver + driver,
            )
        return tuple(totals.values())
