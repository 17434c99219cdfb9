"""The kernel's side of one trial."""

import codecs
import contextlib
import multiprocessing
import os
import pickle
import selectors
import shutil
import signal
import socket
import sys
import time
from collections.abc import Callable
from typing import TextIO

from labkit.model.trace import Outcome, Trace
from labkit.probe.channel import Channel, Message, is_readable, nameless_file, read_whole
from labkit.probe.stacks import describe_exit
from labkit.recording import server_pool
from labkit.recording.recorder import Recorder, Settings

_NO_FOLDER = (
    "The temporary folder is read-only or full, so this trial had none of its own, and any temporary files "
    "that it made were not removed. Set TMPDIR to a folder that you can write to."
)


class TrialProcess:
    """Runs a pickled call in a child. Call `advance` until it returns False, and always `close`."""

    def __init__(self, call: bytes, settings: Settings) -> None:
        self.value: object = None
        self._outcome: Outcome = "running"
        self._error: str | None = None
        self._pid: int | None = None
        self._folder: str | None = None
        self._has_ended = False
        with contextlib.ExitStack() as cleanup:
            self._recorder = Recorder(settings)
            cleanup.callback(self._recorder.close)
            self._selector = cleanup.enter_context(selectors.PollSelector())
            self._server = server_pool.take_server()
            self._launch(call, cleanup)
            self._cleanup = cleanup.pop_all()

    def trace(self) -> Trace:
        return self._recorder.trace(self._outcome, self._error)

    def advance(self, seconds: float) -> bool:
        """Pass on the child's output and messages for a while. Returns whether it still runs."""
        deadline = time.monotonic() + seconds
        while not self._has_ended and (left := deadline - time.monotonic()) > 0:
            for key, _ in self._selector.select(left):
                key.data()
        return not self._has_ended

    def close(self) -> None:
        """End the child and all that it started, if they are still there."""
        try:
            if not self._has_ended:
                self._outcome = "interrupted"
                self._stop()
                if self._pid is not None:
                    self.advance(10)
        finally:
            if self._has_ended:
                server_pool.give_back(self._server)
            else:
                self._server.close()
            self._cleanup.close()

    def _launch(self, call: bytes, cleanup: contextlib.ExitStack) -> None:
        ours, theirs = socket.socketpair()
        self._control = Channel(ours)
        cleanup.callback(self._control.close)
        (stdout, child_stdout), (stderr, child_stderr) = os.pipe(), os.pipe()
        call_file, self._value_file, self._crash_file = files = [nameless_file() for _ in range(3)]
        for descriptor in (stdout, stderr, *files):
            cleanup.callback(os.close, descriptor)
        with open(call_file, "wb", closefd=False) as file:
            file.write(call)
        try:
            request = _describe_kernel() | {"address": self._recorder.address}
            self._server.channel.send(request, [theirs.fileno(), child_stdout, child_stderr, *files])
        finally:
            theirs.close()
            os.close(child_stdout)
            os.close(child_stderr)
        self._relays = {stdout: self._relay(stdout, sys.stdout), stderr: self._relay(stderr, sys.stderr)}
        readers = {self._server.channel.fileno(): self._hear_server, ours.fileno(): self._hear_child}
        for descriptor, reader in (self._relays | readers).items():
            self._selector.register(descriptor, selectors.EVENT_READ, reader)

    def _relay(self, pipe: int, stream: TextIO) -> Callable[[], bool]:
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

        def relay() -> bool:
            if data := os.read(pipe, 1 << 16):
                stream.write(decoder.decode(data))
            elif pipe in self._selector.get_map():
                self._selector.unregister(pipe)
            return bool(data)

        return relay

    def _hear_child(self) -> None:
        if self._pid is None:
            return  # the server's word comes first
        try:
            message = self._control.receive()
            if "ready" in message:
                self._recorder.start(self._pid, self._server.process.pid, on_breach=self._stop)
            elif self._outcome == "running":
                self._recorder.finish()
                self._outcome, self._error = message["outcome"], message.get("error")
            self._control.send({})
        except EOFError:
            self._selector.unregister(self._control.fileno())

    def _hear_server(self) -> None:
        try:
            message = self._server.channel.receive()
        except EOFError:  # it was killed, and took the child along but not the child's workers
            message = {"exit_code": self._server.process.wait()}
            if self._pid is not None:
                with contextlib.suppress(OSError):
                    os.killpg(self._pid, signal.SIGKILL)
            if self._folder:
                shutil.rmtree(self._folder, ignore_errors=True)
        if "pid" in message:
            self._pid, self._folder = message["pid"], message["folder"]
            if self._folder is None:
                self._recorder.note(_NO_FOLDER)
        else:
            self._end(message["exit_code"])

    def _end(self, exit_code: int | None) -> None:
        self._has_ended = True
        for pipe, relay in self._relays.items():
            while is_readable(pipe, 0) and relay():
                pass
        if self._outcome == "running" and exit_code is not None:
            self._outcome = "killed" if exit_code < 0 else "error" if exit_code else "finished"
            crash = read_whole(self._crash_file).decode(errors="replace")
            self._error = describe_exit(exit_code, crash) if exit_code else None
        elif exit_code == 0 and (data := read_whole(self._value_file)):
            try:
                self.value = pickle.loads(data)
            except Exception as error:
                self._recorder.note(f"The returned value could not be loaded here ({error}).")

    def _stop(self) -> None:
        with contextlib.suppress(EOFError):
            self._server.channel.send({"stop": True})


def _describe_kernel() -> Message:
    return {
        "directory": os.getcwd(),
        "environment": dict(os.environ),
        "path": [str(folder) for folder in sys.path],
        "temporary": os.environ.get("TMPDIR"),
        "start_method": multiprocessing.get_start_method(allow_none=True),
    }
