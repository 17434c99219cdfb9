"""Add the driver's own figure to what a job says of its devices."""

import dataclasses
import time

from labkit.system.nvml import pids_are_the_hosts, read_gpus
from labkit.trace import DeviceSample

_INTERVAL = 1.0


class DriverFigures:
    def __init__(self) -> None:
        self._by_uuid: dict[str, int | None] = {}
        self._due_at = 0.0

    def add_to(self, devices: tuple[DeviceSample, ...], pid: int) -> tuple[DeviceSample, ...]:
        if (
            any(device.uuid for device in devices)
            and time.monotonic() >= self._due_at
            and pids_are_the_hosts()
        ):
            # NVML's indices ignore CUDA_VISIBLE_DEVICES, so devices are matched by UUID.
            uses = [(gpu.uuid.removeprefix("GPU-"), use) for gpu in read_gpus() for use in gpu.uses]
            self._by_uuid = {uuid: use.bytes for uuid, use in uses if use.pid == pid}
            self._due_at = time.monotonic() + _INTERVAL
        # The UUID has done its job, and would identify the machine in a saved run.
        return tuple(
            dataclasses.replace(device, driver=self._by_uuid.get(device.uuid), uuid="") for device in devices
        )
