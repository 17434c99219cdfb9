"""A script under `labkit run`: a plain Python process, with this one as its recorder."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Self

from labkit.model.trace import Outcome, Trace
from labkit.probe import startup
from labkit.probe.stacks import describe_exit
from labkit.recording.recorder import Recorder
from labkit.recording.signals import SignalRelay
from labkit.system.processes import descendants, die_with_parent, kill_all


class ScriptProcess:
    def __init__(self, arguments: list[str], recorder: Recorder) -> None:
        self._recorder = recorder
        self._ending: dict[str, str] | None = None
        self._signals = SignalRelay()
        self._job = subprocess.Popen(
            [sys.executable, *arguments],
            env=_environment(recorder.address),
            close_fds=False,  # the shell may have opened some for the job
            preexec_fn=self._prepare_job,
        )
        recorder.start(self._job.pid, on_breach=self._stop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._signals.close()

    @property
    def exit_code(self) -> int:
        """As a shell gives it."""
        code = self._job.wait()
        return 128 - code if code < 0 else code

    def advance(self, seconds: float) -> bool:
        """Attend to the job for a while. Returns whether it still runs."""
        deadline = time.monotonic() + seconds
        while self._job.poll() is None:
            self._signals.pass_on(self._job)
            root = self._recorder.root
            if self._ending is None and root and root.is_ending:
                self._recorder.finish()
                self._ending = root.ask("ending", timeout=2) or {}
                root.hang_up()
            if time.monotonic() > deadline:
                return True
            time.sleep(0.02 if self._ending is None else 0.002)
        return False

    def trace(self) -> Trace:
        """The whole run, once the job has ended."""
        code, ending = self._job.wait(), self._ending or {}
        outcome: Outcome = "killed" if code < 0 else "error" if code else "finished"
        if code == -signal.SIGINT:
            return self._recorder.trace("interrupted")
        if code > 0 and ending.get("outcome") == "out-of-memory":
            outcome = "out-of-memory"
        return self._recorder.trace(outcome, ending.get("error") or describe_exit(code) if code else None)

    def _prepare_job(self) -> None:
        die_with_parent()
        self._signals.ignore_as_before()

    def _stop(self) -> None:
        below = descendants(self._job.pid)
        self._job.kill()
        kill_all(below)


def _environment(address: str) -> dict[str, str]:
    path = [str(Path(__file__).with_name("startup")), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(path),
        startup.ADDRESS: os.fsencode(address).hex(),  # it may hold a NUL
        startup.PREFIX: sys.prefix,
        startup.RECORDER: str(os.getpid()),
    }
