"""Put a probe into every Python that starts under `labkit run`."""

import atexit
import os
import sys
import threading

from .probe import ProcessRole
from .process import process

ADDRESS, RECORDER, ANATOMY = "LABKIT_ADDRESS", "LABKIT_RECORDER", "LABKIT_ANATOMY"
_RUN_NO_USER_CODE = ("-Xlabkit-helper", "resource_tracker", "compile_worker")


def connect() -> None:
    options = " ".join(sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1])
    if ADDRESS not in os.environ or any(mark in options for mark in _RUN_NO_USER_CODE):
        return
    address = os.fsdecode(bytes.fromhex(os.environ[ADDRESS]))  # it may hold a NUL
    if "from multiprocessing.forkserver" in options:
        process.for_forks.append(address)
        return
    is_root = str(os.getppid()) == os.environ.get(RECORDER)
    process.join([address], ProcessRole(is_child="from multiprocessing." in options, is_root=is_root))
    if ANATOMY in os.environ:
        process.take_anatomy_of_first_steps()
    # Registered as late as can be, so as to run before the job's own clean-up.
    threading._register_atexit(atexit.register, _end)  # type: ignore[attr-defined]


def _end() -> None:
    process.end(getattr(sys, "last_value", None))
