"""Wait until a thread pool is idle."""

import threading
import time

import psutil

from labkit.system.activity import activity_of

_TIMEOUT_SECONDS = 30.0


def wait_for_idle_threads() -> None:
    """Return once this process's other threads are asleep, or after 30 seconds.

    A pool's threads spin for a while after a job, and for longer on a busy machine, so no fixed pause
    is always enough.
    """
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    quiet_checks = 0
    while quiet_checks < 3 and time.monotonic() < deadline:
        time.sleep(0.02)
        others = {thread.id for thread in psutil.Process().threads()} - {threading.get_native_id()}
        quiet_checks = 0 if any(activity_of(other) == "running" for other in others) else quiet_checks + 1
