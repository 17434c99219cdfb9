"""File descriptors that stay out of the job's way."""

import contextlib
import fcntl
import os
import resource
import sys

_ROOM = 32


class OwnDescriptor:
    """It has a high number, so the job's files get the numbers that they would have had.

    A job may close every descriptor and use the number again. So it is checked before each use.
    """

    def __init__(self, descriptor: int) -> None:
        """Takes `descriptor` over."""
        lowest = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] % (1 << 32), 1024) - _ROOM
        with contextlib.suppress(OSError):  # the job uses all the high numbers
            moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, max(lowest, 3))
            os.close(descriptor)
            descriptor = moved
        os.set_inheritable(descriptor, False)
        self.number = descriptor
        self._file: os.stat_result | None = os.fstat(descriptor)

    @property
    def is_ours(self) -> bool:
        try:
            return self._file is not None and os.path.samestat(os.fstat(self.number), self._file)
        except OSError:
            return False

    def close(self) -> None:
        if self.is_ours:
            self._file = None
            os.close(self.number)


def nameless_file() -> int:
    """Open a file that no path leads to, so that no crash can leave it behind."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        return os.memfd_create("labkit")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def read_whole(descriptor: int) -> bytes:
    with open(descriptor, "rb", closefd=False) as file:
        file.seek(0)
        return file.read()
