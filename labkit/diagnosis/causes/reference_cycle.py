"""Only the cyclic collector would free it."""

import itertools
from collections.abc import Sequence

from labkit.diagnosis import edits
from labkit.diagnosis.leaks import latest_place
from labkit.diagnosis.wording import located
from labkit.model.holdings import Census
from labkit.model.report import Finding
from labkit.model.trace import STEP_UNITS, Trace
from labkit.model.units import MB, format_size, plural

_LEAST_GARBAGE = 40 * MB


def detect(trace: Trace, censuses: Sequence[Census]) -> Finding | None:
    """The collector empties it now and then, so what counts is that it fills again and again."""
    seen = [
        (census, holding) for census in censuses for holding in census.holdings if holding.role == "garbage"
    ]
    fills = [
        (before, after) for before, after in itertools.pairwise(seen) if after[1].total > before[1].total + MB
    ]
    heavy = [holding for _, holding in seen if holding.total >= _LEAST_GARBAGE]
    if not heavy or not fills or len(fills) + len(heavy) < 3:
        return None
    worst = max(heavy, key=lambda holding: holding.total)
    gained = sum(after[1].total - before[1].total for before, after in fills)
    steps = sum(trace.position(after[0]) - trace.position(before[0]) for before, after in fills)
    seconds = sum(after[0].seconds - before[0].seconds for before, after in fills)
    unit = trace.unit if steps and trace.unit in STEP_UNITS else "second"
    place, _ = latest_place([worst])
    return Finding(
        "reference-cycle",
        f"Finished objects wait for the garbage collector: `{worst.name}` is a reference cycle.",
        f"Up to {format_size(worst.total)}, with {plural(worst.tensor_count, 'tensor')}, was unreachable "
        "but not freed. The collector counts objects, not bytes, so memory may run out first.",
        "Break the cycle: make the reference back a weak one, or clear it when you are done.",
        edits.wrap_stored(place.source, "weakref.proxy")
        if place and "." in place.source.split("=")[0]
        else None,
        worst.name,
        bytes=worst.total,
        held=worst.total,
        bytes_per_step=round(gained / (seconds if unit == "second" else steps), 1),
        unit=unit,
        estimated=worst.estimated,
        **located(place),
    )
