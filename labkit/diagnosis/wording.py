"""The parts that all findings share."""

from typing import Any

from labkit.diagnosis.forecast import memory_forecast
from labkit.diagnosis.leaks import Leak
from labkit.diagnosis.series import Rise
from labkit.model.frame import Frame
from labkit.model.report import Cause, Finding
from labkit.model.trace import Trace
from labkit.model.units import format_size

Fields = dict[str, Any]


def located(place: Frame | None) -> Fields:
    if place is None:
        return {}
    function = None if place.function in ("", "<module>") else place.function
    return {"file": place.file, "line": place.line, "function": function, "source": place.source or None}


def rated(rise: Rise, growth: float) -> Fields:
    return {"bytes": round(growth), "bytes_per_step": round(growth / (rise.steps or 1), 1), "unit": rise.unit}


def pace(rise: Rise, growth: float) -> str:
    return f"{format_size(growth / (rise.steps or 1))} {'an' if rise.unit[0] == 'o' else 'a'} {rise.unit}"


def leak_finding(trace: Trace, leak: Leak, cause: Cause, claim: str, **fields: Any) -> Finding:
    """`claim` finishes the sentence that begins with the holder's name."""
    growth, rise = leak.gained.total, leak.rise
    where = (
        "Each worker"
        if leak.census.worker is not None
        else f"Memory on {leak.device.name}"
        if leak.device
        else "Memory"
    )
    owner = f" in `{leak.holding.function}`" if leak.holding.function else ""
    forecast = None
    if rise.is_leak and growth:
        forecast = memory_forecast(trace, rise, growth, leak.device, leak.ceiling)
    common: Fields = {
        "title": f"{where} grows by {pace(rise, growth)}: `{leak.holding.name}`{owner} {claim}.",
        "holder": leak.holding.name,
        "held": leak.holding.total,
        "estimated": leak.holding.estimated,
        "forecast": forecast,
        "doubt": _doubt(trace, leak),
    }
    return Finding(cause, **(common | located(leak.place) | rated(rise, growth) | fields))


def _doubt(trace: Trace, leak: Leak) -> str | None:
    doubts = []
    if not leak.rise.is_leak:
        doubts.append("It stopped growing in this run, but will go higher with more data.")
    elif leak.rise.fate == "ended-with-job" and not (leak.is_graph or leak.is_pinned):
        doubts.append("It grew until the work ended. If all of it is needed and fits, nothing is wrong.")
    elif leak.rise.rises < 5 and not trace.ran_out:
        doubts.append(f"It was seen to rise only {leak.rise.rises} times.")
    if leak.place and not leak.place_was_seen and leak.holding.role not in ("cache", "predictions"):
        doubts.append("The line is the likeliest one in the source; another may do the storing.")
    return " ".join(doubts) or None
