"""Read-only bytes that all processes share as one copy."""

import mmap
import os
import sys
import weakref
from collections.abc import Iterable
from typing import Any, Self

from labkit.data._descriptors import descriptor_from, handle_for_child, open_nameless_memory

# Smaller data is copied. Sharing takes two descriptors, and a process may be limited to 256.
_MIN_SHARED_BYTES = 64 * 1024
_WRITE_BUFFER = 64 * 1024


class SharedBytes:
    """Holds `data`. A slice of it is `bytes`, whether it is mapped or not."""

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
                if file.tell() < _MIN_SHARED_BYTES:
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
    def open_exported(cls, exported: bytes | str) -> Self:
        """The inverse of `export`."""
        if isinstance(exported, bytes):
            return cls(exported)
        descriptor = os.open(exported, os.O_RDONLY)
        return cls(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ), descriptor)

    def export(self) -> bytes | str:
        """A path that this user's other processes can open while this one runs, or the data if small."""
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
