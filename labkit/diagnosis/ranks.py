"""A distributed job: which rank holds the others up."""

import dataclasses
from collections.abc import Sequence

from labkit.model.trace import Hang, StuckProcess, Trace
from labkit.model.units import format_duration, name_ranks

_COLLECTIVES = ("torch/distributed/", "torch/nn/parallel/distributed.py")


def is_in_collective(process: StuckProcess) -> bool:
    if not process.stack or process.worker is not None or process.activity == "stopped":
        return False
    innermost = process.stack[-1]
    # DistributedDataParallel waits for the other ranks' gradients inside backward().
    is_averaging = innermost.function == "_engine_run_backward" and process.activity != "running"
    return is_averaging or innermost.file.startswith(_COLLECTIVES)


def judge(standstill: Hang | None, of_children: Hang | None, is_whole_job: bool) -> Hang | None:
    """The job's hang, given its ranks while none of them advances, and any hang of their children."""
    if standstill is None:
        return of_children
    ranks = standstill.stuck
    least = min((process.collectives for process in ranks if process.collectives is not None), default=0)
    behind = [process for process in ranks if (process.collectives or 0) <= least]
    stuck = [process for process in behind if not is_in_collective(process)]
    if not stuck and len(behind) < len(ranks):
        stuck = behind  # on a GPU, a rank's own backward pass looks like a wait
    waiting = [process for process in ranks if process not in stuck]
    if of_children:
        return dataclasses.replace(of_children, waiting=_numbers(waiting, of_children.stuck))
    if not waiting or not (stuck or is_whole_job):
        return None  # all are busy with something that is no step, or wait for ranks that may be
    return Hang(standstill.waited, tuple(stuck) or ranks, _numbers(waiting, stuck))


def standstill_notes(trace: Trace) -> list[str]:
    """One node cannot tell whether ranks elsewhere wait for it, or are busy."""
    if not trace.standstill or trace.hang or len(trace.ranks) == trace.world_size:
        return []
    return [
        f"{name_ranks(trace.ranks).capitalize()} made no step for "
        f"{format_duration(trace.standstill.waited)}. "
        "To see who waits for whom, give the saved runs of all ranks to `labkit report`."
    ]


def _numbers(waiting: Sequence[StuckProcess], stuck: Sequence[StuckProcess]) -> tuple[int, ...]:
    ranks = {process.rank for process in waiting} - {process.rank for process in stuck}
    return tuple(sorted(rank for rank in ranks if rank is not None))
