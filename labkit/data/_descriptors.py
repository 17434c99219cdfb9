"""Open files that have no name, and pass them to a process that is being started."""

import ctypes
import os
import sys
import tempfile
from multiprocessing import context, reduction
from typing import Any
from weakref import WeakKeyDictionary

_MFD_CLOEXEC = 1
_handles_by_child: WeakKeyDictionary[Any, dict[int, tuple[Any, object]]] = WeakKeyDictionary()


def open_nameless_file() -> int:
    """Return the descriptor of a temporary file that is deleted with its last user, even on SIGKILL."""
    with tempfile.TemporaryFile(prefix="labkit-") as file:
        return os.dup(file.fileno())


def open_nameless_memory() -> int:
    """Like `open_nameless_file`, but in RAM if possible. The size of /dev/shm does not limit it."""
    if sys.platform == "linux":
        # Through libc, because Pythons built for an old glibc lack os.memfd_create.
        create = getattr(ctypes.CDLL(None), "memfd_create", None)
        if create is not None and (descriptor := create(b"labkit", _MFD_CLOEXEC)) >= 0:
            return int(descriptor)
    return open_nameless_file()


def handle_for_child(descriptor: int, owner: object) -> Any | None:
    """Return a picklable handle if multiprocessing is pickling a new process now, or else None.

    A handle is valid only in that process, so no other pickle may contain one.
    `owner` is kept alive, so that it does not close the descriptor before the process has started.
    """
    child = context.get_spawning_popen()
    if child is None or sys.platform == "win32":
        return None
    # spawn refuses to pass the same descriptor twice.
    handles = _handles_by_child.setdefault(child, {})
    if descriptor not in handles:
        handles[descriptor] = reduction.DupFd(descriptor), owner
    return handles[descriptor][0]


def descriptor_from(handle: Any) -> int:
    """In the new process, return a descriptor that the caller owns."""
    inherited = handle.detach()
    os.set_inheritable(inherited, False)
    return os.dup(inherited)  # another object may hold the same handle
