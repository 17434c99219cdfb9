"""Reads and writes at an offset, since forked workers and threads share a file's position."""

import io
import os
import sys
import threading

_seek_lock = threading.Lock()  # only for Windows, which has neither pread nor fork


def read_into(descriptor: int, buffer: memoryview, offset: int) -> int:
    """Fill `buffer` and return how many bytes were read. That is fewer only at the end of the file."""
    filled = 0
    while filled < len(buffer) and (count := _read_some(descriptor, buffer[filled:], offset + filled)):
        filled += count
    return filled


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    buffer = memoryview(bytearray(size))
    return bytes(buffer[: read_into(descriptor, buffer, offset)])


def write_at(descriptor: int, data: bytes | memoryview, offset: int) -> None:
    view = memoryview(data)
    written = 0
    while written < len(view):
        written += _write_some(descriptor, view[written:], offset + written)


def _read_some(descriptor: int, buffer: memoryview, offset: int) -> int:
    buffer = buffer[: 1 << 30]  # macOS refuses 2 GB at once
    if sys.platform != "win32":
        return os.preadv(descriptor, [buffer], offset)
    with _seek_lock, io.FileIO(descriptor, closefd=False) as file:
        file.seek(offset)
        return file.readinto(buffer)


def _write_some(descriptor: int, data: memoryview, offset: int) -> int:
    data = data[: 1 << 30]
    if sys.platform != "win32":
        return os.pwrite(descriptor, data, offset)
    with _seek_lock:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.write(descriptor, data)
