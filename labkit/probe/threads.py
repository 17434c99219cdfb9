"""labkit's own threads inside a job."""

import contextlib
import ctypes
import signal
import sys
import threading
from _thread import allocate_lock, start_new_thread  # as they are before gevent patches them
from collections.abc import Callable, Iterator

_PR_SET_NAME = 15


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

    def run() -> None:
        if sys.platform == "linux":  # so that the list of the job's waits can leave it out
            ctypes.PyDLL(None).prctl(_PR_SET_NAME, b"labkit", *map(ctypes.c_ulong, (0, 0, 0)))
        function()

    with signals_blocked():  # a thread inherits the mask
        start_new_thread(run, ())


def is_library_thread(thread: threading.Thread) -> bool:
    """Whether a library started it. Those libraries expect that a fork does not copy their threads."""
    homes = type(thread).__module__, getattr(vars(thread).get("_target"), "__module__", None) or ""
    return any(
        home.startswith(("multiprocessing", "torch", "tqdm", "ipykernel", "IPython", "labkit.api"))
        for home in homes
    )
