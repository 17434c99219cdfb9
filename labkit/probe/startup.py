"""Put a probe into a script that `labkit run` has started, and into the Pythons that it starts in turn."""

import atexit
import contextlib
import os
import sys
import threading

from .probe import Probe
from .stacks import frames_of

ADDRESS, PREFIX, RECORDER = "LABKIT_ADDRESS", "LABKIT_PREFIX", "LABKIT_RECORDER"
# multiprocessing's children are invited by their parent, and these helpers run no user code.
_NOT_THE_JOB = ("-Xlabkit-helper", "from multiprocessing.", "compile_worker")
_LAST_LOOK_SECONDS = 15


def connect() -> None:
    options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if any(mark in option for option in options for mark in _NOT_THE_JOB):
        return
    with contextlib.suppress(ConnectionError, FileNotFoundError):  # the recording is over
        probe = Probe(os.fsdecode(bytes.fromhex(os.environ[ADDRESS])))
        if os.getppid() == int(os.environ[RECORDER]):
            # Registered as late as can be, so as to run before the job's own clean-up.
            threading._register_atexit(atexit.register, _await_last_look, probe)  # type: ignore[attr-defined]


def _await_last_look(probe: Probe) -> None:
    probe.keep_for_last_look(frames_of(getattr(sys, "last_value", None)))
    with contextlib.suppress(KeyboardInterrupt):
        probe.await_last_look(_LAST_LOOK_SECONDS)
