"""Pass the signals that are meant for a job on to it, once each."""

import collections
import contextlib
import signal
import subprocess
from typing import Any

_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM")


class SignalRelay:
    """The job shares this process's group, so it gets Ctrl-C and a scheduler's signals by itself.

    Nothing in a signal says whether it went to the group. A bystander in the group shows it by dying.
    """

    def __init__(self) -> None:
        self._received: collections.deque[int] = collections.deque()
        numbers = [getattr(signal, name) for name in _PASSED_ON]
        self._previous: dict[int, Any] = {
            number: signal.signal(number, lambda number, _: self._received.append(number))
            for number in numbers
        }
        self._bystander = _start_bystander()

    def ignore_as_before(self) -> None:
        """For the job, which inherits what nohup or a shell has set aside, and may still handle it."""
        for number, handler in self._previous.items():
            if handler == signal.SIG_IGN:
                signal.signal(number, handler)

    def pass_on(self, job: "subprocess.Popen[bytes]") -> None:
        while self._received:
            number = self._received.popleft()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._bystander.wait(0.2)
            if self._bystander.returncode != -number:
                job.send_signal(number)
            if self._bystander.returncode is not None:
                self._bystander.communicate()
                self._bystander = _start_bystander()
                while number in self._received:  # `timeout` signals its child and then the group
                    self._received.remove(number)

    def close(self) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        self._bystander.kill()
        self._bystander.communicate()


def _start_bystander() -> "subprocess.Popen[bytes]":
    command = ["/bin/sh", "-c", "ulimit -c 0; PATH=/bin:/usr/bin:$PATH; exec cat"]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
