"""Hold the job still while a census reads its objects.

The census itself runs on the probe's thread. On the job's, it would swallow a KeyboardInterrupt
and see that thread's autograd and dispatch modes.
"""

import contextlib
import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import CodeType, FrameType

from .census.frames import other_threads, outermost_first
from .source import is_user_file

_LONGEST_HOLD = 20.0
_BAD_MOMENTS = (
    "_engine_run_backward",  # it frees saved tensors without the GIL
    "_MultiProcessingDataLoaderIter.__init__",  # pages touched between two forks become the first worker's
)

_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)
_IS_TRUE = ctypes.cast(ctypes.pythonapi.PyObject_IsTrue, ctypes.c_void_p)


class _Gate:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.is_shut = False
        self._is_queued = False
        self._errands: list[Callable[[FrameType], None]] = []
        # Bare locks: the main thread may be stopped inside any Event or Condition.
        self._barrier = threading.Lock()
        self._has_arrived = False

    @contextlib.contextmanager
    def shut(self, patience: float) -> Iterator[bool]:
        """Yields whether it is safe to look. A thread that is blocked stops when it wakes."""
        deadline = time.monotonic() + patience
        if any(map(_is_importing_library, other_threads())):
            yield False
            return
        while True:
            with self._barrier:
                try:
                    self.is_shut, self._has_arrived = True, False
                    for _ in range(20):
                        if not self._has_arrived:
                            self._call_main_thread()
                            time.sleep(0.0005)
                    is_safe = not any(map(_is_at_a_bad_moment, other_threads()))
                    if is_safe or time.monotonic() > deadline:
                        yield is_safe
                        return
                finally:
                    self.is_shut = False
            time.sleep(0.001)

    def wait(self) -> None:
        if self.is_shut and self._barrier.acquire(timeout=_LONGEST_HOLD):
            self._barrier.release()

    def on_main_thread(self, errand: Callable[[FrameType], None]) -> None:
        """Have the main thread call `errand` with its current frame, soon."""
        self._errands.append(errand)
        self._call_main_thread()

    def _call_main_thread(self) -> None:
        # Under sys.settrace, Python 3.11 spins for ever if a call is queued while another one runs.
        if not self._is_queued and not _is_inside(_Gate.__bool__.__code__):
            self._is_queued = True
            if _add_pending_call(_IS_TRUE, id(self)) != 0:
                self._is_queued = False

    def __bool__(self) -> bool:
        # Called through PyObject_IsTrue, which unlike a ctypes callback passes an exception on.
        self._is_queued, self._has_arrived = False, True
        self.wait()
        while self._errands:
            self._errands.pop(0)(sys._getframe(1))
        return False


def _is_inside(code: CodeType) -> bool:
    return any(outer.f_code is code for frame in other_threads() for outer in outermost_first(frame))


def _is_at_a_bad_moment(frame: FrameType | None) -> bool:
    # Beyond _bootstrap, a forked child's stack is its parent's.
    while frame is not None and frame.f_code.co_qualname != "BaseProcess._bootstrap":
        if frame.f_code.co_qualname in _BAD_MOMENTS:
            return True
        frame = frame.f_back
    return False


def _is_importing_library(frame: FrameType | None) -> bool:
    # A script may do all its work while it is being imported, so the search ends at its frames.
    while frame is not None and not is_user_file(frame.f_code.co_filename):
        if frame.f_code.co_name == "_find_and_load":
            return True
        frame = frame.f_back
    return False


gate = _Gate()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=gate.reset)
