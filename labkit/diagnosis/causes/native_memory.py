"""It grows, and no Python object holds it."""

import itertools
from collections.abc import Sequence

from labkit.diagnosis.forecast import memory_forecast
from labkit.diagnosis.series import find_rise
from labkit.diagnosis.wording import pace, rated
from labkit.model.holdings import Census
from labkit.model.report import Finding
from labkit.model.trace import Trace
from labkit.model.units import MB, format_size

_LEAST_GROWTH = 96 * MB
# What a byte that a variable holds may cost: in blocks that malloc has handed out, and with the gaps between.
_WITH_OVERHEAD = 1.4
_WITH_FRAGMENTATION = 3.0
_LEAST_RISES = 5
_WARM_UP_STEPS = 2


def detect(trace: Trace, censuses: Sequence[Census]) -> Finding | None:
    if trace.steps:
        censuses = [census for census in censuses if trace.position(census) >= _WARM_UP_STEPS]
    if not censuses or censuses[0].worker is not None:
        return None
    rise = find_rise(trace, censuses, _unexplained(censuses), _LEAST_GROWTH)
    if rise is None or not rise.is_leak or rise.rises < _LEAST_RISES:
        return None
    first, peak = censuses[rise.first], censuses[rise.peak]
    on_device = peak.device - first.device > rise.amount / 2
    return Finding(
        "native-memory",
        f"{'Device memory' if on_device else 'Memory'} grows by {pace(rise, rise.amount)}, holder unknown.",
        f"The process grew by {format_size(rise.amount)} that no Python variable accounts for.",
        "If input shapes vary, pad or bucket them, or set `ONEDNN_PRIMITIVE_CACHE_CAPACITY=0`: each shape "
        "is cached. If `MALLOC_MMAP_THRESHOLD_=65536` cures it, the heap is fragmenting. Otherwise suspect "
        "a C extension, and find it with `memray run --native`.",
        forecast=memory_forecast(
            trace, rise, rise.amount, peak.fastest_filling(first) if on_device else None
        ),
        doubt="A native leak, a library's cache and fragmentation look alike from here.",
        **rated(rise, rise.amount),
    )


def _unexplained(censuses: Sequence[Census]) -> list[float]:
    first = censuses[0]
    # Freed memory is seldom given back, so what variables once held stays explained.
    most_held = itertools.accumulate((census.held for census in censuses), max)
    levels = []
    for census, held in zip(censuses, most_held, strict=True):
        grown, allocated = census.resident - first.resident, census.allocated - first.allocated
        if census.mapped and first.mapped:  # filling an array that was allocated up front maps nothing new
            grown = min(grown, max(census.mapped - first.mapped, allocated))
        gained = held - first.held
        beyond = max(min(grown, allocated) - _WITH_OVERHEAD * gained, grown - _WITH_FRAGMENTATION * gained)
        levels.append(beyond + census.device - first.device)
    # The floor under what is yet to come, which a step's working memory does not lift.
    floors = list(itertools.accumulate(reversed(levels), min))[::-1]
    return [max(floor, 0) + 1 for floor in floors]
