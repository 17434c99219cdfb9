"""The error and the cost of `labkit.anatomy`, beside PyTorch's MemTracker. Arguments select architectures.

The reference is the allocator's peak in a run with neither tool. Costs are ratios to the plain step.
"""

import dataclasses
import gc
import statistics
import sys
import time
from collections.abc import Callable

import torch
from _architectures import ARCHITECTURES, Step, allocator_peak
from torch.distributed._tools.mem_tracker import MemTracker

import labkit

MOST_ERROR = 0.03
REPEATS = 3
SIZES = {"mlp": 2048, "autocast_mlp": 128, "transformer_by_length": 256, "distilgpt2": 8}
USUAL_SIZE = 64


def mem_tracker_peak(step: Step) -> int:
    tracker = MemTracker()
    tracker.track_external(step.model, step.optimizer, *step.batch)

    def loss(*batch: torch.Tensor) -> torch.Tensor:
        tracker.reset_mod_stats()  # or it refuses the second forward pass of an accumulation
        return step.loss(*batch)

    with tracker:
        dataclasses.replace(step, loss=loss)()
    return tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"]


def timed(call: Callable[[], int | None]) -> tuple[int, float]:
    started = time.perf_counter()
    return call() or 0, time.perf_counter() - started


def measure(name: str) -> float:
    size = SIZES.get(name, USUAL_SIZE)
    reference = allocator_peak(ARCHITECTURES[name], size)
    step = ARCHITECTURES[name](size)
    step()
    calls = step, lambda: labkit.anatomy(step).peak, lambda: mem_tracker_peak(step)
    rounds = []
    for _ in range(REPEATS):
        rounds.append([timed(call) for call in calls])
        gc.collect()
    plain, ours, theirs = (statistics.median(row[column][1] for row in rounds) for column in range(3))
    our_error, their_error = (rounds[0][column][0] / reference - 1 for column in (1, 2))
    print(
        f"| {name} | {reference / 1e6:.0f} MB | {our_error:+.2%} | {their_error:+.2%} "
        f"| {plain:.2f} s | {ours / plain:.1f}× | {theirs / plain:.1f}× |",
        flush=True,
    )
    return abs(our_error)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| model | allocator's peak | error | MemTracker's error | plain step | cost | MemTracker's cost |")
    print("| --- " * 7 + "|")
    sys.exit(max(map(measure, sys.argv[1:] or ARCHITECTURES)) > MOST_ERROR)
