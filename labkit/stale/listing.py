"""Join the driver's lists, the holders of its files and the process tree into one table."""

import collections
import os
import pwd
import time
from collections.abc import Collection
from dataclasses import dataclass

from labkit.model.errors import LabkitError
from labkit.stale.survey import Facts, survey
from labkit.stale.verdicts import Judge, Ruling, Verdict
from labkit.system.activity import activity_of
from labkit.system.memory import read_memory
from labkit.system.nvml import Gpu, GpuUse, pids_are_the_hosts, read_gpus

_WATCH_SECONDS = 0.6
_ORDER: tuple[Verdict, ...] = ("leftover", "suspended", "idle", "unknown", "in-use")


@dataclass(frozen=True, slots=True)
class ListedProcess:
    pid: int
    verdict: Verdict
    reason: str
    memory: int | None = None  # its share of anonymous and shared host memory
    gpu_memory: int | None = None
    gpus: tuple[int, ...] = ()  # as nvidia-smi numbers them
    owner: str | None = None
    age_seconds: float | None = None
    command: str | None = None
    started: float | None = None  # with `pid`, this identifies it


def list_processes(pids: Collection[int] | None = None) -> tuple[list[ListedProcess], list[str]]:
    """The processes that hold a GPU or have torch loaded, and notes on what could not be seen."""
    if not os.path.isdir("/proc/self/fd"):
        raise LabkitError(
            "Finding leftovers needs Linux's /proc. Here, look for them with `ps -o pid,ppid,command`."
        )
    earlier = survey()
    time.sleep(_WATCH_SECONDS)
    gpus, now = read_gpus(), survey()
    judge = Judge(earlier, now, now[os.getpid()], activity_of)
    matched, rows = _match(gpus, now)
    for facts in now.values():
        uses = matched.get(facts.pid, [])
        if uses or facts.has_torch or facts.holds_device:
            is_desktop = uses and all(use.kind == "graphics" for _, use in uses) and not facts.has_torch
            ruling: Ruling = ("in-use", "It draws on the screen.") if is_desktop else judge.rule(facts)
            rows.append(_row(facts, ruling, uses))
    notes = [
        f"The driver does not list the processes of GPU {gpu.index} for you."
        for gpu in gpus
        if not gpu.is_listed
    ]
    wanted = [row for row in rows if pids is None or row.pid in pids]
    return sorted(
        wanted, key=lambda row: (_ORDER.index(row.verdict), -(row.gpu_memory or 0), -(row.memory or 0))
    ), notes


GpuUses = list[tuple[int, GpuUse]]


def _match(gpus: list[Gpu], processes: dict[int, Facts]) -> tuple[dict[int, GpuUses], list[ListedProcess]]:
    """The driver's entries for each local process, and a row for each that is not certainly one."""
    by_pid: dict[int, GpuUses] = collections.defaultdict(list)
    for gpu in gpus:
        for use in gpu.uses:
            by_pid[use.pid].append((gpu.index, use))
    matched, unmatched = {}, []
    for pid, uses in by_pid.items():
        facts = processes.get(pid)
        if pids_are_the_hosts() and facts and (facts.holds_device or facts.pipes is None):
            matched[pid] = uses
            continue
        reason = (
            "The driver lists it, but no such process has the GPU open. If it has ended, a leftover process "
            "that it forked still holds its memory. If no leftover is listed, run this again as root."
            if pids_are_the_hosts()
            else "This is a container, and the driver may give the host's process ids. Do not send a signal "
            "to this id here. Run `labkit leftovers` on the host."
        )
        unmatched.append(ListedProcess(pid, "unknown", reason, None, *_gpu_figures(uses)))
    return matched, unmatched


def _gpu_figures(uses: GpuUses) -> tuple[int | None, tuple[int, ...]]:
    sizes = [use.bytes for _, use in uses if use.bytes is not None]
    return (sum(sizes) if sizes else None), tuple(dict.fromkeys(index for index, _ in uses))


def _row(facts: Facts, ruling: Ruling, uses: GpuUses) -> ListedProcess:
    reading = read_memory(facts.pid)
    try:
        owner = pwd.getpwuid(facts.uid).pw_name
    except KeyError:
        owner = str(facts.uid)
    age, command = round(max(time.time() - facts.started, 0), 1), " ".join(facts.command) or facts.name
    memory = reading.share if reading else None
    return ListedProcess(facts.pid, *ruling, memory, *_gpu_figures(uses), owner, age, command, facts.started)
