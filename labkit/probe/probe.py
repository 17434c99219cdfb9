"""The recorder's agent in a measured process: step hooks, and a thread that answers questions.

Children that multiprocessing starts get a probe of their own, under every start method.
"""

import _thread
import atexit
import contextlib
import faulthandler
import multiprocessing
import multiprocessing.util
import os
import signal
import socket
import threading
import time
from types import FrameType
from typing import Any

from .channel import Channel, is_same_user, nameless_file
from .counters import IS_ENDING, Counters
from .questions import Answers
from .ranks import rank_and_world_size
from .stacks import DUMP_SIGNAL
from .steps import StepHooks


class Probe:
    """A connection from this process to the recorder that listens at `address`."""

    def __init__(self, address: str, is_child: bool = False) -> None:
        self.address = address
        connection = socket.socket(socket.AF_UNIX)
        self._channel = Channel(connection)
        self._answering = threading.Lock()
        self._closed = False
        try:
            connection.connect(address)
            if not is_same_user(connection):
                raise ConnectionRefusedError("another user listens at the recorder's address")
            hooks, dump_file = _process.add(self)
        except BaseException:
            connection.close()
            raise
        self._hooks = hooks
        self._answers = Answers(hooks, threading.get_ident())
        greeting = {
            "pid": os.getpid(),
            "thread": threading.get_ident(),
            "counts": hooks.counters.values.tolist(),
            "lost_threads": _process.lost_threads,
            "rank": rank_and_world_size(),
            "is_child": is_child,
        }
        with contextlib.suppress(EOFError):
            self._channel.send(greeting, [hooks.counters.descriptor, dump_file])
        # Not a threading.Thread: the job's own list of threads stays as it was.
        _thread.start_new_thread(self._serve, ())

    def keep_for_last_look(self, frames: list[FrameType]) -> None:
        """Have the remaining censuses include calls that have just ended."""
        self._answers.ended_frames = frames

    def await_last_look(self, seconds: float) -> None:
        """Tell the recorder that the program is over, and wait until it hangs up."""
        if not self._closed:
            self._hooks.counters.values[IS_ENDING] = 1
            deadline = time.monotonic() + seconds
            while not self._closed and time.monotonic() < deadline:
                time.sleep(0.005)

    def close(self) -> None:
        """Disconnect, and with the last probe take every hook out again."""
        with self._answering:  # a thread that is inside torch when Python exits aborts the process
            if not self._closed:
                self._closed = True
                self._channel.hang_up()
                self._answers.close()
                _process.remove(self)

    def abandon(self) -> None:
        """In a fork: let go of the parent's connection without ending it."""
        self._closed = True
        self._answering = threading.Lock()
        self._answers.close()
        self._channel.close()

    def _serve(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are the job's
        with contextlib.suppress(EOFError):
            while True:
                question = self._channel.receive()
                with self._answering:
                    if self._closed:
                        break
                    answer = self._answers.to(question)
                self._channel.send(answer)
        self.close()
        self._channel.close()


class _Invitation:
    """Rides along in multiprocessing's settings, which every child inherits or unpickles."""

    def __init__(self, addresses: list[str]) -> None:
        self.addresses = addresses
        multiprocessing.util.register_after_fork(self, _Invitation.accept)

    def accept(self) -> None:
        connected = {probe.address for probe in _process.probes}
        for address in self.addresses:
            if address not in connected:
                with contextlib.suppress(OSError, RuntimeError):  # the recording is over, or no thread
                    Probe(address, is_child=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return _accept_invitation, (self.addresses,)


def _accept_invitation(addresses: list[str]) -> _Invitation:
    invitation = _Invitation(addresses)
    invitation.accept()
    return invitation


class _Process:
    """What all the probes of one process share, so that recordings can nest."""

    def __init__(self) -> None:
        self.probes: list[Probe] = []
        self.lost_threads: list[str] | None = None  # None unless this process is a fork
        self._threads_at_fork: list[str] = []
        self._hooks: StepHooks | None = None
        self._dump_file: int | None = None
        self._changing = threading.RLock()

    def add(self, probe: Probe) -> tuple[StepHooks, int]:
        with self._changing:
            if self._hooks is None:
                self._hooks = StepHooks(Counters())
            if self._dump_file is None:
                self._dump_file = nameless_file()
                if DUMP_SIGNAL:
                    faulthandler.register(DUMP_SIGNAL, self._dump_file)
            self.probes.append(probe)
            self._invite_children()
            return self._hooks, self._dump_file

    def remove(self, probe: Probe) -> None:
        with self._changing:
            self.probes.remove(probe)
            self._invite_children()
            if not self.probes and self._hooks is not None:
                self._hooks.remove()
                self._hooks.counters.close()
                self._hooks = None
                self._close_dump_file()

    def close(self) -> None:
        for probe in list(self.probes):
            probe.close()

    def before_fork(self) -> None:
        if self.probes:
            others = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
            self._threads_at_fork = [thread.name for thread in others if not _is_plumbing(thread)]

    def after_fork(self) -> None:
        self.lost_threads = self._threads_at_fork if self.probes else None
        self._changing = threading.RLock()
        while self.probes:
            self.probes.pop().abandon()
        self._close_dump_file()
        if self._hooks is not None:
            # The hooks stay, since a worker's entry point is one, but must not count for the parent.
            self._hooks.counters.close()
            self._hooks.counters = Counters()

    def _close_dump_file(self) -> None:
        if self._dump_file is not None:
            if DUMP_SIGNAL:
                faulthandler.unregister(DUMP_SIGNAL)
            os.close(self._dump_file)
            self._dump_file = None

    def _invite_children(self) -> None:
        settings = multiprocessing.current_process()._config  # type: ignore[attr-defined]
        if self.probes:
            settings["labkit"] = _Invitation([probe.address for probe in self.probes])
        else:
            settings.pop("labkit", None)


def _is_plumbing(thread: threading.Thread) -> bool:
    """Threads that are made to be lost in a fork."""
    homes = type(thread).__module__, getattr(vars(thread).get("_target"), "__module__", None) or ""
    return any(
        home.startswith(("multiprocessing", "torch", "tqdm", "ipykernel", "IPython")) for home in homes
    )


_process = _Process()
atexit.register(_process.close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_process.before_fork, after_in_child=_process.after_fork)
