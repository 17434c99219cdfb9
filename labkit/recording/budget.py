"""Hold a memory budget, also against a job that keeps the GIL."""

import threading
import time

from labkit.model.trace import Sample
from labkit.model.units import MB
from labkit.recording.settings import Settings
from labkit.system.memory import read_memory

_GRACE_SECONDS = 3.0
_GRACE_SHARE, _LEAST_GRACE = 0.1, 50 * MB  # how much more the job may take meanwhile


def is_over_budget(sample: Sample, settings: Settings) -> bool:
    fullest_device = max((device.allocated for device in sample.devices), default=0)
    levels = (sample.memory, settings.max_memory), (fullest_device, settings.max_device_memory)
    return any(budget and level > budget for level, budget in levels)


def allow_last_look(is_taken: threading.Event, sample: Sample) -> None:
    """Wait for the last look, but only while the job hardly grows."""

    def resident() -> int:
        readings = (read_memory(process.pid, shares_pages=False) for process in sample.processes)
        return sum(reading.share for reading in readings if reading)

    most = resident() + max(_GRACE_SHARE * sample.memory, _LEAST_GRACE)
    deadline = time.monotonic() + _GRACE_SECONDS
    while not is_taken.wait(0.005) and resident() < most and time.monotonic() < deadline:
        pass
