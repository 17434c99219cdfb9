"""A distributed job: who holds the others up, and one fault on many ranks as one finding."""

import dataclasses
from collections.abc import Sequence

from labkit.report import Finding
from labkit.trace import Hang, StuckProcess, Trace
from labkit.units import format_duration

_COLLECTIVES = ("torch/distributed/", "torch/nn/parallel/distributed.py")


def is_in_collective(process: StuckProcess) -> bool:
    if not process.stack or process.worker is not None or process.activity == "stopped":
        return False
    innermost = process.stack[-1]
    # DistributedDataParallel waits for the other ranks' gradients inside backward().
    is_averaging = innermost.function == "_engine_run_backward" and process.activity != "running"
    return is_averaging or innermost.file.startswith(_COLLECTIVES)


def judge(standstill: Hang | None, of_workers: Hang | None) -> Hang | None:
    """The job's hang, given its ranks while none of them advances, and any hang of their workers."""
    if standstill is None:
        return of_workers
    ranks = standstill.stuck
    begun = [process.collectives for process in ranks if process.collectives is not None]
    waiting = [
        process
        for process in ranks
        if is_in_collective(process) or (process.collectives or 0) > min(begun, default=0)
    ]
    if of_workers:
        return dataclasses.replace(of_workers, waiting=_numbers(waiting, of_workers.stuck))
    if not waiting:
        return None  # all are busy with something that is no step
    stuck = tuple(process for process in ranks if process not in waiting)
    return Hang(standstill.waited, stuck or ranks, _numbers(waiting, stuck))


def standstill_notes(trace: Trace) -> list[str]:
    """The rank that holds the others up looks merely busy from its own node."""
    if not trace.standstill or trace.hang or len(trace.ranks) == trace.world_size:
        return []
    return [
        f"No rank on this node made a step for {format_duration(trace.standstill.waited)}. To see whether "
        "others wait for it, give the saved runs of all nodes to `labkit report`."
    ]


def on_ranks(finding: Finding, alike: Sequence[Finding]) -> Finding:
    """`finding`, standing for itself and the same fault elsewhere."""
    ranks = sorted({rank for other in (finding, *alike) for rank in other.ranks})
    return dataclasses.replace(finding, ranks=tuple(ranks))


def sharing_a_host(finding: Finding) -> Finding:
    """Each rank has a device of its own, but they all fill the host's memory."""
    forecast, count = finding.forecast, len(finding.ranks)
    if count < 2 or not forecast or not forecast.seconds or forecast.resource not in ("host", "cgroup"):
        return finding
    if finding.cause.startswith("worker-"):  # those count every worker already
        return finding
    steps = forecast.steps and forecast.steps // count
    sooner = dataclasses.replace(forecast, seconds=round(forecast.seconds / count, 1), steps=steps)
    return dataclasses.replace(finding, forecast=sooner)


def _numbers(waiting: Sequence[StuckProcess], stuck: Sequence[StuckProcess]) -> tuple[int, ...]:
    ranks = {process.rank for process in waiting} - {process.rank for process in stuck}
    return tuple(sorted(rank for rank in ranks if rank is not None))
