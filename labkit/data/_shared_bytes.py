"""Read-only bytes of which all processes map the same copy."""

import mmap
import os
import sys
import weakref
from collections.abc import Iterable
from typing import Any, Self

from labkit.data._descriptors import descriptor_from, handle_for_child, open_nameless_memory

# Below this a copy costs less than two descriptors, of which a process may have only 256.
_WORTH_SHARING = 64 * 1024
_WRITE_BUFFER = 64 * 1024


class SharedBytes:
    """Holds `data`, whose slices are `bytes` whether it is mapped or not."""

    def __init__(self, data: bytes | mmap.mmap, descriptor: int | None = None) -> None:
        self.data = data
        self._descriptor = descriptor
        if descriptor is not None:
            weakref.finalize(self, os.close, descriptor).atexit = False

    @classmethod
    def join(cls, pieces: Iterable[bytes | memoryview]) -> Self:
        descriptor = open_nameless_memory()
        try:
            with open(descriptor, "r+b", _WRITE_BUFFER, closefd=False) as file:
                file.writelines(pieces)
                if file.tell() < _WORTH_SHARING:
                    file.seek(0)
                    return cls(file.read())
            return cls(_map_every_page(descriptor), os.dup(descriptor))
        finally:
            os.close(descriptor)

    @classmethod
    def receive(cls, sent: Any) -> Self:
        """The inverse of `send`."""
        if isinstance(sent, bytes):
            return cls.join([sent])
        descriptor = descriptor_from(sent)
        return cls(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ), descriptor)

    @classmethod
    def borrow(cls, lent: bytes | str) -> Self:
        """The inverse of `lend`."""
        if isinstance(lent, bytes):
            return cls(lent)
        descriptor = os.open(lent, os.O_RDONLY)
        return cls(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ), descriptor)

    def lend(self) -> bytes | str:
        """A path by which this user's other processes can open it while this one lives, or a few bytes."""
        return self.data[:] if self._descriptor is None else f"/proc/{os.getpid()}/fd/{self._descriptor}"

    def send(self) -> Any:
        """What to pickle: a handle for a process that is being started, or else the bytes."""
        handle = None if self._descriptor is None else handle_for_child(self._descriptor, self)
        return self.data[:] if handle is None else handle


def _map_every_page(descriptor: int) -> mmap.mmap:
    # Linux reports a page as private to a worker unless another process has it mapped too.
    if sys.platform == "linux":
        return mmap.mmap(descriptor, 0, flags=mmap.MAP_SHARED | mmap.MAP_POPULATE, prot=mmap.PROT_READ)
    return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
