"""Something grows inside each worker."""

from labkit.diagnosis.forecast import memory_forecast
from labkit.diagnosis.leaks import Leak
from labkit.diagnosis.series import find_rise
from labkit.diagnosis.wording import leak_finding, pace, rated
from labkit.diagnosis.workers import most_at_once, worker_lives
from labkit.model.report import Finding
from labkit.model.trace import Trace
from labkit.model.units import MB, format_size, plural

_LESSON = "01_worker_list_leak"
_FIX = (
    "Every worker fills a copy of its own. Do not keep samples, or bound what is kept; "
    "to decode only once, do it before training and share the result with `labkit.SharedList`."
)
_LEAST_UNNAMED = 100 * MB


def explain(trace: Trace, leak: Leak) -> Finding | None:
    if leak.census.worker is None:
        return None
    holding, workers = leak.holding, most_at_once(trace)
    entries = f" in {holding.length:,} entries" if holding.length else ""
    growth = leak.gained.total * workers
    ceiling = leak.ceiling and leak.ceiling * workers
    return leak_finding(
        trace,
        leak,
        "worker-cache",
        "keeps what the worker has loaded",
        evidence=f"One worker holds {format_size(holding.total)}{entries}, and there are {workers}."
        if workers > 1
        else f"The worker holds {format_size(holding.total)}{entries}.",
        fix=_FIX,
        forecast=memory_forecast(trace, leak.rise, growth, ceiling=ceiling) if growth else None,
        lesson=_LESSON,
        **rated(leak.rise, growth),
    )


def detect_unnamed(trace: Trace) -> Finding | None:
    """Workers grow, and no census of theirs shows why."""
    workers = most_at_once(trace)
    for life in worker_lives(trace):
        rise = find_rise(trace, life.samples, life.above_start(life.anonymous), _LEAST_UNNAMED)
        held = [census.held for census in trace.censuses if census.pid == life.pid] or [0]
        if rise and rise.is_leak and rise.rises >= 8 and max(held) - min(held) < rise.amount / 3:
            return Finding(
                "worker-cache",
                f"Each worker grows by {pace(rise, rise.amount)}, holder unknown.",
                f"One of {plural(workers, 'worker')} allocated {format_size(rise.amount)} of new memory.",
                "Look for what `__getitem__` keeps or opens without closing, also inside a decoder library. "
                "`persistent_workers=False` gives the memory back after each epoch.",
                forecast=memory_forecast(trace, rise, rise.amount * workers),
                lesson=_LESSON,
                doubt="No variable was seen to hold it.",
                **rated(rise, rise.amount * workers),
            )
    return None
