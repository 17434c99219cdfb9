"""A pickled call, run in a child of the fork server."""

import codecs
import contextlib
import multiprocessing
import os
import pickle
import selectors
import shutil
import signal
import sys
import time
from collections.abc import Callable
from typing import TextIO

from labkit.probe.channel import is_ready
from labkit.probe.descriptors import nameless_file, read_whole
from labkit.recording.endings import End, end_of_exit
from labkit.recording.notes import Notes
from labkit.recording.session import Target
from labkit.recording.targets import server_pool
from labkit.recording.targets.trial_messages import StartTrial, StopTrial, TrialExited, TrialStarted

_NO_FOLDER = (
    "The temporary folder is read-only or full, so labkit could not create a folder for this trial. Any "
    "temporary files that the trial made were not removed. Set TMPDIR to a folder that you can write to."
)


class ForkedCall(Target):
    has_baseline = True

    def __init__(self, call: bytes) -> None:
        self.value: object = None
        self._call = call
        self._folder: str | None = None
        self._end: End | None = None
        self._is_interrupted = False
        self._cleanup = contextlib.ExitStack()

    def start(self, address: str, notes: Notes) -> None:
        self._notes = notes
        self._selector = self._cleanup.enter_context(selectors.PollSelector())
        (stdout, child_stdout), (stderr, child_stderr) = os.pipe(), os.pipe()
        call_file, self._value_file = files = nameless_file(), nameless_file()
        for descriptor in (stdout, stderr, *files):
            self._cleanup.callback(os.close, descriptor)
        try:
            with open(call_file, "wb", closefd=False) as file:
                file.write(self._call)
            self._server = server_pool.take_server()
            self._cleanup.callback(self._leave_server)
            self.server = self._server.process.pid
            self._server.channel.send(_describe_caller(address), [child_stdout, child_stderr, *files])
        finally:
            os.close(child_stdout)
            os.close(child_stderr)
        self._relays = {stdout: self._relay(stdout, sys.stdout), stderr: self._relay(stderr, sys.stderr)}
        for descriptor, reader in {
            **self._relays,
            self._server.channel.fileno(): self._read_from_server,
        }.items():
            self._selector.register(descriptor, selectors.EVENT_READ, reader)

    def wait(self, seconds: float) -> bool:
        """Passes the child's output on."""
        deadline = time.monotonic() + seconds
        while self._end is None and (left := deadline - time.monotonic()) > 0:
            for key, _ in self._selector.select(left):
                key.data()
        return self._end is None

    def stop(self) -> None:
        with contextlib.suppress(EOFError):
            self._server.channel.send(StopTrial())

    def close(self) -> None:
        """End the child and all that it started, if they are still there."""
        with self._cleanup:
            if self._end is None and self.pid is not None:
                self._is_interrupted = True
                self.stop()
                self.wait(10)

    def end(self) -> End:
        return End("interrupted") if self._is_interrupted or self._end is None else self._end

    def _leave_server(self) -> None:
        if self._end:
            server_pool.give_back(self._server)
        else:
            self._server.close()

    def _relay(self, pipe: int, stream: TextIO) -> Callable[[], bool]:
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

        def relay() -> bool:
            if data := os.read(pipe, 1 << 16):
                stream.write(decoder.decode(data))
            elif pipe in self._selector.get_map():
                self._selector.unregister(pipe)
            return bool(data)

        return relay

    def _read_from_server(self) -> None:
        message: object
        try:
            message = self._server.channel.receive(TrialStarted, TrialExited)
        except EOFError:  # it was killed, and took the child along but not the child's workers
            message = TrialExited(self._server.process.wait())
            if self.pid is not None:
                with contextlib.suppress(OSError):
                    os.killpg(self.pid, signal.SIGKILL)
            if self._folder:
                shutil.rmtree(self._folder, ignore_errors=True)
        if isinstance(message, TrialExited):
            self._collect(message.code)
        elif isinstance(message, TrialStarted):
            self.pid, self._folder = message.pid, message.folder
            if self._folder is None:
                self._notes.add(_NO_FOLDER)

    def _collect(self, exit_code: int | None) -> None:
        self._end = End("interrupted") if exit_code is None else end_of_exit(exit_code)
        for pipe, relay in self._relays.items():
            while is_ready(pipe, 0) and relay():
                pass
        if exit_code == 0 and (data := read_whole(self._value_file)):
            try:
                self.value = pickle.loads(data)
            except Exception as error:
                self._notes.add(f"The returned value could not be loaded here ({error}).")


def _describe_caller(address: str) -> StartTrial:
    start_method = multiprocessing.get_start_method(allow_none=True)
    return StartTrial(
        address, os.getcwd(), tuple(os.environ.items()), tuple(map(str, sys.path)), start_method
    )
