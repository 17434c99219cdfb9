"""labkit's own threads inside a job."""

import contextlib
import signal
from _thread import allocate_lock, start_new_thread  # as they are before gevent patches them
from collections.abc import Callable, Iterator


class Flag:
    """Like `threading.Event`, on a lock that the job's patches of `threading` do not reach."""

    def __init__(self) -> None:
        self._lock, self._is_set = allocate_lock(), False
        self._lock.acquire()

    def set(self) -> None:
        if not self._is_set:
            self._is_set = True
            self._lock.release()

    def wait(self, seconds: float) -> bool:
        return self._is_set or self._lock.acquire(timeout=seconds)


@contextlib.contextmanager
def signals_blocked() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def start_hidden_thread(function: Callable[[], None]) -> None:
    """`threading` does not list it, and it never takes a signal that is meant for the job."""
    with signals_blocked():  # a thread inherits the mask
        start_new_thread(function, ())
