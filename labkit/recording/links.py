"""The recorder's end of its connections to probes."""

import contextlib
import os
import secrets
import shutil
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from labkit.model.codec import decode
from labkit.model.errors import LabkitError
from labkit.model.frame import Frame
from labkit.probe import counters as slot
from labkit.probe.channel import Channel, is_readable, is_same_user, read_whole
from labkit.probe.counters import Counters
from labkit.probe.stacks import DUMP_SIGNAL, parse_dump


def require_unix() -> None:
    if not hasattr(os, "fork"):
        raise LabkitError("Recording needs Linux or macOS. On Windows, run labkit inside WSL 2.")


class Link:
    """One process that has a probe."""

    def __init__(self, channel: Channel, report_fault: Callable[[str], None]) -> None:
        greeting = channel.receive()
        counters, self._dump_file = greeting["descriptors"]
        self.pid: int = greeting["pid"]
        self._thread_id = greeting["thread"]
        self._counts_before = greeting["counts"]
        self.lost_threads: list[str] | None = greeting["lost_threads"]
        self.rank: int | None = None
        self.world_size: int | None = None
        self.collectives: int | None = None
        self._was_started_as_rank = greeting["rank"] is not None and not greeting["is_child"]
        self._note_rank(greeting["rank"])
        self._counters = Counters(counters)
        self._channel = channel
        self._report_fault = report_fault
        self._asking = threading.Lock()
        self._unanswered = False
        self.is_open = True

    @property
    def counts(self) -> tuple[int, ...]:
        return self.since_start(self._counters.values)

    @property
    def is_ending(self) -> bool:
        return bool(self._counters.values[slot.IS_ENDING])

    @property
    def is_listening(self) -> bool:
        """False while an earlier question is still unanswered."""
        return not self._unanswered or self._channel.poll(0)

    @property
    def is_rank(self) -> bool:
        """A rank's own children have its number too, through the environment."""
        is_trainer = self._was_started_as_rank or self.collectives is not None
        return self.rank is not None and self.worker is None and is_trainer

    def review(self) -> None:
        """Let the probe adjust its hooks, and learn where it stands in a distributed job."""
        if (answer := self.ask("review", timeout=0.2)) is not None:
            self._note_rank(answer[0])
            self.collectives = self.collectives if answer[1] is None else answer[1]

    def _note_rank(self, place: Sequence[int] | None) -> None:
        if place:
            self.rank, self.world_size = place

    def since_start(self, values: Sequence[int]) -> tuple[int, ...]:
        return tuple(values[index] - self._counts_before[index] for index in range(slot.STEP_COUNTERS))

    @property
    def worker(self) -> int | None:
        number = self._counters.values[slot.WORKER_NUMBER]
        return number - 1 if number else None

    @property
    def awaited_pid(self) -> int:
        return self._counters.values[slot.AWAITED_PID]

    @property
    def deliveries(self) -> int:
        return self._counters.values[slot.DELIVERIES]

    def ask(self, question: str, timeout: float, **arguments: Any) -> Any:
        """The probe's answer, or None if it failed or the job kept the GIL for `timeout` seconds."""
        with self._asking, contextlib.suppress(EOFError):
            deadline = time.monotonic() + timeout
            if not self.is_open:
                return None
            if self._unanswered:  # never pile questions up behind a job that is not listening
                if not self._channel.poll(timeout):
                    return None
                self._channel.receive()
            self._channel.send({"ask": question, "with": arguments})
            self._unanswered = not self._channel.poll(max(deadline - time.monotonic(), 0))
            if not self._unanswered:
                reply = self._channel.receive()
                if "fault" in reply:
                    self._report_fault(f"labkit failed to read the job's {question} ({reply['fault']}).")
                return reply.get("answer")
        return None

    def stack(self) -> tuple[Frame, ...]:
        if (answer := self.ask("stack", timeout=1)) is not None:
            return decode(tuple[Frame, ...], answer)
        return self._dumped_stack()

    def hang_up(self) -> None:
        self._channel.hang_up()

    def close(self) -> None:
        self.hang_up()
        with self._asking:
            if self.is_open:
                self.is_open = False
                self._channel.close()
                self._counters.close()
                os.close(self._dump_file)

    def _dumped_stack(self) -> tuple[Frame, ...]:
        with self._asking, contextlib.suppress(OSError):
            # A probe that has hung up has also dropped its handler, and the signal would kill the job.
            if DUMP_SIGNAL and self.is_open and not self._channel.poll(0):
                start = size = os.fstat(self._dump_file).st_size
                os.kill(self.pid, DUMP_SIGNAL)
                for _ in range(40):
                    time.sleep(0.05)
                    previous, size = size, os.fstat(self._dump_file).st_size
                    if start < size == previous:
                        break
                dump = read_whole(self._dump_file)[start:].decode(errors="replace")
                return tuple(parse_dump(dump, self._thread_id))
        return ()


class Listener:
    """A socket that only this user's processes can talk to."""

    def __init__(self, report_fault: Callable[[str], None]) -> None:
        require_unix()
        self._report_fault = report_fault
        # Linux's abstract names need no file. Elsewhere a private folder keeps other users out.
        self._folder = None if sys.platform == "linux" else tempfile.mkdtemp(prefix="labkit-")
        self.address = f"{self._folder}/socket" if self._folder else f"\0labkit-{secrets.token_hex(12)}"
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(self.address)
        self._socket.listen(1024)
        self._silent: list[Channel] = []

    def new_links(self) -> list[Link]:
        while is_readable(self._socket.fileno(), 0):
            connection, _ = self._socket.accept()
            if is_same_user(connection):
                self._silent.append(Channel(connection))
            else:
                connection.close()
        links = []
        for channel in [channel for channel in self._silent if channel.poll(0)]:
            self._silent.remove(channel)
            try:
                links.append(Link(channel, self._report_fault))
            except EOFError:
                channel.close()
        return links

    def close(self) -> None:
        self._socket.close()
        for channel in self._silent:
            channel.close()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
