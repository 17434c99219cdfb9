"""What /proc says of every process, as far as this user may look."""

import collections
import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

import psutil

from labkit.system.processes import WORKER_NAME

_DEVICE_FILE = re.compile(r"/dev/(nvidia|dxg)")  # dxg is WSL 2's


@dataclass(frozen=True, slots=True)
class Facts:
    pid: int
    parent: int
    started: float
    uid: int
    name: str
    command: tuple[str, ...]
    is_stopped: bool
    cpu_seconds: float
    has_torch: bool
    holds_device: bool
    pipes: dict[str, int] | None  # how many descriptors it has on each; None if that may not be seen

    @property
    def is_loader_worker(self) -> bool:
        return self.name == WORKER_NAME

    def runs(self, text: str) -> bool:
        return any(text in argument for argument in self.command)


def survey() -> dict[int, Facts]:
    return {facts.pid: facts for facts in map(facts_of, psutil.pids()) if facts}


def facts_of(pid: int) -> Facts | None:
    try:
        process = psutil.Process(pid)
        with process.oneshot():
            status, command = process.status(), tuple(process.cmdline())
            if status == psutil.STATUS_ZOMBIE:
                return None
            files = _open_files(pid)
            pipes = (
                target
                for number, target in (files or {}).items()
                if number > 2 and target.startswith("pipe:")
            )
            return Facts(
                pid=pid,
                parent=process.ppid(),
                started=process.create_time(),
                uid=process.uids().real,
                name=process.name(),
                command=command,
                is_stopped=status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP),
                cpu_seconds=sum(process.cpu_times()[:2]),
                has_torch=bool(command) and _has_torch(pid),
                holds_device=any(map(_DEVICE_FILE.match, (files or {}).values())),
                pipes=None if files is None else collections.Counter(pipes),
            )
    except psutil.Error:
        return None


def _open_files(pid: int) -> dict[int, str] | None:
    files = {}
    try:
        for number in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):  # closed meanwhile
                files[int(number)] = os.readlink(f"/proc/{pid}/fd/{number}")
    except OSError:
        return None
    return files


def _has_torch(pid: int) -> bool:
    try:
        return b"libtorch_python" in Path(f"/proc/{pid}/maps").read_bytes()
    except OSError:
        return False
