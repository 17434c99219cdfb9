"""Decide whether a process is still needed. If that is not certain, it is not called a leftover."""

import collections
from collections.abc import Callable, Mapping
from typing import Literal

from labkit.model.trace import Activity
from labkit.stale.survey import Facts
from labkit.system.processes import HELPER_MARK

Verdict = Literal["leftover", "suspended", "idle", "in-use", "unknown"]
Ruling = tuple[Verdict, str]

_BUSY_SECONDS = 0.025  # of CPU between the two surveys


class Judge:
    def __init__(
        self,
        earlier: Mapping[int, Facts],
        now: Mapping[int, Facts],
        caller: Facts,
        activity_of: Callable[[int], Activity],
    ) -> None:
        self._earlier, self._now, self._caller, self._activity_of = earlier, now, caller, activity_of
        self._children: dict[int, list[Facts]] = collections.defaultdict(list)
        for facts in now.values():
            self._children[facts.parent].append(facts)

    def rule(self, facts: Facts) -> Ruling:
        verdict, reason = self._rule(facts)
        if verdict == "leftover" and facts.uid != self._caller.uid:
            return "unknown", f"{reason} But it belongs to another user, so ask that user."
        return verdict, reason

    def _rule(self, facts: Facts) -> Ruling:
        if facts.pid == self._caller.pid:
            return "in-use", "It is the process that made this list."
        if facts.is_loader_worker:
            return self._rule_on_worker(facts)
        if _is_fork_server(facts) and (ruling := self._rule_on_fork_server(facts)):
            return ruling
        if facts.is_stopped:
            return (
                "suspended",
                f"It was stopped, as by Ctrl-Z. Resume it with `fg` or `kill -CONT {facts.pid}`.",
            )
        if self._is_busy(facts):
            return "in-use", "It, or a process that it started, is working."
        if not facts.has_torch:
            return (
                "in-use",
                "It belongs to another user." if facts.pipes is None else "It is not a PyTorch process.",
            )
        if HELPER_MARK in facts.command:
            return "in-use", "It is labkit's helper, or a trial, and ends with its kernel."
        activity = self._activity_of(facts.pid)
        if activity in ("running", "disk", "sleeping"):
            return "in-use", "It is active, or is only pausing between two pieces of work."
        if facts.runs("ipykernel"):
            return "idle", "An idle Jupyter kernel. If you are done with it, shut it down in Jupyter."
        return "idle", "It is waiting, and uses no CPU. Only its owner can tell whether it is still wanted."

    def _rule_on_worker(self, worker: Facts) -> Ruling:
        trainer = self._now.get(worker.parent)
        if trainer and _is_fork_server(trainer) and not _shared_queues(worker, trainer):
            trainer = self._now.get(trainer.parent)
        if trainer and trainer.is_loader_worker:  # it inherited the name
            return self._rule(trainer)[0], f"It was started by worker {trainer.pid}."
        if worker.pipes is None:
            return "unknown", "A DataLoader worker whose open files you do not have permission to see."
        if trainer is None and worker.parent and worker.parent not in self._now and worker.parent != 1:
            return "unknown", "A DataLoader worker whose parent cannot be seen. Run this again."
        if (
            trainer
            and trainer.pipes is None
            and trainer.uid == worker.uid
            and _may_be_python(trainer, worker)
        ):
            return (
                "unknown",
                f"A DataLoader worker. labkit cannot see whether process {trainer.pid} is its trainer.",
            )
        if trainer and _feeds(trainer, worker):
            if trainer.is_stopped:
                return "suspended", f"A DataLoader worker of process {trainer.pid}, which is suspended."
            return "in-use", f"A DataLoader worker of process {trainer.pid}, which is alive."
        earlier = self._earlier.get(worker.pid)
        if not earlier or not earlier.is_loader_worker or not _queues(worker):
            return "unknown", "A DataLoader worker that is starting or ending. Run this again."
        device = (
            " It has the GPU's files open, so it keeps its trainer's GPU memory."
            if worker.holds_device
            else ""
        )
        return "leftover", f"A DataLoader worker whose trainer is gone.{device}"

    def _rule_on_fork_server(self, server: Facts) -> Ruling | None:
        children, parent = self._children[server.pid], self._now.get(server.parent)
        if not children or not all(child.is_loader_worker for child in children):
            return None
        is_attended = parent is not None and bool(set(parent.pipes or ()) & set(server.pipes or ()))
        if not is_attended and all(self._rule(child)[0] == "leftover" for child in children):
            return "leftover", "The fork server of workers whose trainer is gone."
        return "in-use", "It starts the workers of a live job."

    def _is_busy(self, facts: Facts) -> bool:
        earlier = self._earlier.get(facts.pid)
        is_working = earlier is None or facts.cpu_seconds - earlier.cpu_seconds >= _BUSY_SECONDS
        return is_working or any(map(self._is_busy, self._children[facts.pid]))


def _feeds(trainer: Facts, worker: Facts) -> bool:
    """The parent may only have adopted the worker. The real trainer also holds the worker's two queues."""
    shared = _shared_queues(worker, trainer)
    return len(shared) >= 2 or (bool(shared) and len(_queues(worker) - shared) < 2)


def _queues(facts: Facts) -> set[str]:
    """Everyone who has a multiprocessing queue holds both ends of its pipe."""
    return {pipe for pipe, ends in (facts.pipes or {}).items() if ends >= 2}


def _shared_queues(worker: Facts, other: Facts) -> set[str]:
    return _queues(worker) & set(other.pipes or ())


def _is_fork_server(facts: Facts) -> bool:
    return facts.runs("multiprocessing.forkserver") and not facts.is_loader_worker


def _may_be_python(parent: Facts, worker: Facts) -> bool:
    return parent.runs("python") or parent.command == worker.command
