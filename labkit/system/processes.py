"""Find and end the processes below a process."""

import contextlib
import ctypes
import os
import signal
import sys
import time

import psutil

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36

# An interpreter option on labkit's own helper processes, which keeps them out of measurements.
HELPER_MARK = "-Xlabkit-helper"
WORKER_NAME = "pt_data_worker"  # the process name that PyTorch gives to a DataLoader's workers


class Descendants:
    """The processes below `pid`, without labkit's helpers and what is below those."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._found: list[int] = []
        self._newest_pid: str | None = None
        self._listed_at = 0.0

    def pids(self) -> list[int]:
        # Listing reads every process on the machine, so skip it while none has been started.
        newest = _newest_pid()
        if newest is None or newest != self._newest_pid or time.monotonic() - self._listed_at > 1:
            self._newest_pid, self._listed_at = newest, time.monotonic()
            self._found = self._list()
        return self._found

    def _list(self) -> list[int]:
        found = descendants(self._pid)
        own = command_line(self._pid)  # a trial's forks carry the command line of their server
        hidden = set()
        for process in found:
            command = command_line(process.pid)
            if HELPER_MARK in command and (command != own or HELPER_MARK not in own):
                hidden |= {process, *descendants(process.pid)}
        return sorted(process.pid for process in found if process not in hidden)


def descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def command_line(pid: int) -> list[str]:
    try:
        return psutil.Process(pid).cmdline()
    except psutil.Error:
        return []


def parent_of(pid: int) -> int | None:
    try:
        return psutil.Process(pid).ppid()
    except psutil.Error:
        return None


def rank_in_environment(pid: int) -> int | None:
    try:
        rank = psutil.Process(pid).environ().get("RANK", "")
    except psutil.Error:
        return None
    return int(rank) if rank.isdecimal() else None


def program_name(pid: int) -> str:
    try:
        return psutil.Process(pid).name()
    except psutil.Error:
        return ""


def is_loader_worker(pid: int) -> bool:
    return program_name(pid) == WORKER_NAME


def is_python_program(pid: int) -> bool:
    """Whether it is a Python that runs a program, and not one of multiprocessing's or PyTorch's helpers."""
    command = " ".join(command_line(pid))
    is_helper = any(
        mark in command for mark in ("from multiprocessing.", "compile_worker", "resource_tracker")
    )
    try:
        return os.path.basename(psutil.Process(pid).exe()).lower().startswith("python") and not is_helper
    except psutil.Error:
        return False


def handles_signal(pid: int, number: int) -> bool:
    try:
        with open(f"/proc/{pid}/status", "rb") as file:
            caught = next(line.split()[1] for line in file if line.startswith(b"SigCgt:"))
    except (OSError, StopIteration):
        return False
    return bool(int(caught, 16) >> (number - 1) & 1)


def has_ended(pid: int) -> bool:
    try:
        return not is_alive(psutil.Process(pid))
    except psutil.Error:
        return True


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def kill_all(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()  # psutil first checks that the PID has not been reused


def kill_and_reap_descendants() -> None:
    """End everything below this process, including what is forked meanwhile."""
    while found := descendants(os.getpid()):
        kill_all(found)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        time.sleep(0.005)


def adopt_orphans() -> None:
    """Become the parent of descendants whose own parent dies, so that none slips away."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *(ctypes.c_ulong(argument) for argument in (value, 0, 0, 0)))


def _newest_pid() -> str | None:
    try:
        with open("/proc/loadavg") as file:
            return file.read().split()[-1]
    except OSError:
        return None
