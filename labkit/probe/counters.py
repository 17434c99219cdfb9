"""Counters in a shared page, so that the recorder reads them even while the job holds the GIL."""

import mmap
import os

from .channel import nameless_file

STEP_COUNTERS = 4  # in the order of trace.STEP_UNITS
BATCHES, OPTIMIZER_STEPS, BACKWARD_CALLS, MODEL_CALLS = range(STEP_COUNTERS)
DELIVERIES = 4  # how many waits for a worker have ended
AWAITED_PID = 5  # the worker being waited for, or 0
WORKER_NUMBER = 6  # this process's DataLoader worker id plus one, or 0
IS_ENDING = 7  # the script is over, and waits for the last look
_SIZE = 8 * 8


class Counters:
    def __init__(self, descriptor: int | None = None) -> None:
        """Make new counters, or map those of another process."""
        if descriptor is None:
            descriptor = nameless_file()
            os.ftruncate(descriptor, _SIZE)
        self.descriptor = descriptor
        self._page = mmap.mmap(descriptor, _SIZE)
        self.values = memoryview(self._page).cast("q")

    def close(self) -> None:
        # A hook that is running right now goes on with a private copy.
        shared, self.values = self.values, memoryview(bytearray(self._page)).cast("q")
        del shared, self._page  # unmapped when its last reader lets go
        os.close(self.descriptor)
