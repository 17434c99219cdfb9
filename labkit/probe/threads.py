"""labkit's own threads inside a job."""

import _thread
import contextlib
import signal
from collections.abc import Callable, Iterator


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
        _thread.start_new_thread(function, ())
