"""The job's own time: what it would have taken on an idle machine, without labkit."""

import contextlib
import os
import threading
from collections.abc import Iterator
from time import monotonic


class OwnClock:
    def __init__(self) -> None:
        self._schedstat = f"/proc/{os.getpid()}/task/{threading.get_native_id()}/schedstat"
        self._stopped: list[float] = []  # when each pause that is not yet over began
        self._start = monotonic()
        self.waited_in_pauses = 0.0  # or that time would be taken off twice

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        began = monotonic()
        self._stopped.append(began)
        try:
            yield
        finally:
            self._stopped.remove(began)
            if not self._stopped:
                self._start += monotonic() - began

    def seconds(self) -> float:
        unpaused = min(self._stopped, default=monotonic()) - self._start
        return round(unpaused - self.waited_for_a_core() + self.waited_in_pauses, 3)

    def waited_for_a_core(self) -> float:
        """Only a throwaway copy may call this: it opens a file."""
        with contextlib.suppress(OSError), open(self._schedstat, "rb") as file:
            return int(file.read().split()[1]) / 1e9
        return 0.0
