"""The error of `labkit.fit`'s forecasts, and whether the size that it names fits. Arguments select models.

Each reference is the allocator's peak in a real run of that size, without labkit.
"""

import sys
import time

import torch
from _architectures import ARCHITECTURES, Step, allocator_peak

import labkit
from labkit.model.units import MB

MOST_ERROR = 0.05
REACH = 8
LIMITS = {"mlp": 100 * MB, "autocast_mlp": 50 * MB, "gru_by_length": 150 * MB, "distilgpt2": 2400 * MB}
USUAL_LIMIT = 400 * MB


def measure(name: str) -> bool:
    build, limit = ARCHITECTURES[name], LIMITS.get(name, USUAL_LIMIT)

    def make_step(size: int) -> Step:
        torch.set_num_threads(1)
        return build(size)

    started = time.monotonic()
    result = labkit.fit(make_step, limit)
    seconds = time.monotonic() - started
    sizes = [point.size for point in result.details.measured]
    error = result.peak_at(REACH * sizes[-1]) / allocator_peak(make_step, REACH * sizes[-1]) - 1
    share = allocator_peak(make_step, result.size) / limit
    print(
        f"| {name} | {', '.join(map(str, sizes))} | {error:+.2%} | {limit // MB:,} MB | {result.size:,} "
        f"| {share:.1%} | {seconds:.0f} s |",
        flush=True,
    )
    return abs(error) <= MOST_ERROR and share <= 1


if __name__ == "__main__":
    print(
        "| model | sizes measured | error at 8× | limit | size named | its real peak, of the limit | time |"
    )
    print("| --- " * 7 + "|")
    verdicts = [measure(name) for name in sys.argv[1:] or ARCHITECTURES]
    sys.exit(not all(verdicts))
