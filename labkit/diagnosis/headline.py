"""How a run went, in one line."""

from labkit.model.trace import Trace
from labkit.model.units import format_duration, format_size, plural

OUTCOMES = {
    "running": "running",
    "finished": "finished",
    "error": "raised an error",
    "out-of-memory": "ran out of memory",
    "over-budget": "stopped at the memory budget",
    "hung": "hung",
    "time-limit": "stopped at the time limit",
    "interrupted": "interrupted",
    "killed": "was killed",
    "ended": "ended",
}


def headline(trace: Trace) -> str:
    name = f"{trace.label}: " if trace.label else ""
    if not trace.samples:
        return name + ("starting…" if trace.outcome == "running" else f"{OUTCOMES[trace.outcome]}.")
    length = format_duration(trace.seconds)
    if trace.steps:
        length = f"{plural(trace.steps, trace.unit)} ({length})"
    figures = f"Peak memory {format_size(trace.peak)}, growth {format_size(trace.growth)}"
    if trace.worker_peak:
        figures += f", largest worker {format_size(trace.worker_peak)}"
    if trace.device_growth is not None:
        figures += f", growth on the device {format_size(trace.device_growth)}"
    state = OUTCOMES[trace.outcome] + ("," if trace.outcome == "running" else " after")
    return f"{name}{state if name else state.capitalize()} {length}. {figures}."
