"""JSON messages, with file descriptors attached, over a Unix socket."""

import json
import os
import selectors
import socket
import struct
import sys
import tempfile
import threading
from collections.abc import Sequence
from typing import Any

Message = dict[str, Any]

_LENGTH = struct.Struct("!Q")
_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid
_MOST_DESCRIPTORS = 8
# A job may have restored SIGPIPE's default action, and a closed channel must not kill it.
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


class Channel:
    """One end of a conversation. A closed or broken socket raises EOFError."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(None)  # whatever socket.setdefaulttimeout() says
        connection.set_inheritable(False)
        self._socket = connection
        self._sending = threading.Lock()

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: Message, descriptors: Sequence[int] = ()) -> None:
        body = json.dumps(message).encode()
        rights = struct.pack(f"{len(descriptors)}i", *descriptors)
        attached = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)] if descriptors else []
        try:
            with self._sending:
                self._socket.sendmsg([_LENGTH.pack(len(body))], attached, _NO_SIGPIPE)
                self._socket.sendall(body, _NO_SIGPIPE)
        except OSError as error:
            raise EOFError from error

    def receive(self) -> Message:
        """Wait for a message. Descriptors that came with it are under "descriptors"."""
        try:
            start, descriptors, _, _ = socket.recv_fds(self._socket, _LENGTH.size, _MOST_DESCRIPTORS)
            (length,) = _LENGTH.unpack(start + self._read(_LENGTH.size - len(start)))
            message: Message = json.loads(self._read(length))
        except OSError as error:
            raise EOFError from error
        if descriptors:
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            message["descriptors"] = descriptors
        return message

    def poll(self, timeout: float | None) -> bool:
        """Whether a message, or the end of the conversation, comes within `timeout` seconds."""
        return is_readable(self.fileno(), timeout)

    def has_room(self) -> bool:
        """Whether the other end has read most of what was sent."""
        with selectors.PollSelector() as selector:
            selector.register(self._socket, selectors.EVENT_WRITE)
            return bool(selector.select(0))

    def hang_up(self) -> None:
        """End the conversation for everyone, also for forks that hold a copy of the socket."""
        try:
            self._socket.shutdown(socket.SHUT_RDWR)
        except OSError:
            return

    def close(self) -> None:
        self._socket.close()

    def _read(self, length: int) -> bytearray:
        data = bytearray()
        while len(data) < length:
            part = self._socket.recv(min(length - len(data), 1 << 20))
            if not part:
                raise EOFError
            data += part
        return data


def is_same_user(connection: socket.socket) -> bool:
    """Anyone can reach a name in Linux's abstract namespace, or take one that has become free."""
    if sys.platform != "linux":
        return True
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(credentials)[1] == os.geteuid())


def is_readable(descriptor: int, timeout: float | None) -> bool:
    if descriptor < 0:
        return True  # closed: reading reports the end at once
    with selectors.PollSelector() as selector:  # select() fails above descriptor 1023
        selector.register(descriptor, selectors.EVENT_READ)
        return bool(selector.select(timeout))


def nameless_file() -> int:
    """Open a file that no path leads to, so that no crash can leave it behind."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        return os.memfd_create("labkit")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def read_whole(descriptor: int) -> bytes:
    with open(descriptor, "rb", closefd=False) as file:
        file.seek(0)
        return file.read()
