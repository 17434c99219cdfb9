"""Forked workers copy Python objects by reading them."""

import dataclasses

from labkit.diagnosis import edits
from labkit.diagnosis.forecast import memory_forecast
from labkit.diagnosis.leaks import latest_place
from labkit.diagnosis.series import Rise, find_rise, total_rise
from labkit.diagnosis.wording import located, rated
from labkit.diagnosis.workers import Life, most_at_once, worker_lives
from labkit.model.holdings import Census, Holding
from labkit.model.report import Finding
from labkit.model.trace import Trace
from labkit.model.units import MB, format_size, plural

_LEAST_COPIED = 16 * MB
_LEAST_WITHOUT_DATASET = 40 * MB  # a worker copies some 25 MB of the interpreter just by starting
_BEYOND_START_UP = 60 * MB
_LEAST_OBJECTS = 50_000


def detect(trace: Trace) -> Finding | None:
    copying = [(rise, life) for life in worker_lives(trace) if (rise := _copying(trace, life))]
    if not copying:
        return None
    rise = max((rise for rise, _ in copying), key=lambda rise: rise.amount)
    holder, is_in_dataset = _likeliest_holder(trace, rise.moments[0].seconds)
    is_steady = rise.amount >= _LEAST_WITHOUT_DATASET and rise.rises >= 8
    if not (is_in_dataset or is_steady or rise.amount >= _BEYOND_START_UP):
        return None
    if holder is None and not trace.watched_from_outside:
        return None
    ranks = {life.rank for own, life in copying if life.rank is not None and own.amount > rise.amount / 2}
    return dataclasses.replace(_describe(trace, rise, holder, is_in_dataset), ranks=tuple(sorted(ranks)))


def _copying(trace: Trace, life: Life) -> Rise | None:
    copied = life.above_start(life.copied)
    sudden = total_rise(life.samples, copied) if copied[-1] >= _BEYOND_START_UP else None
    return find_rise(trace, life.samples, copied, _LEAST_COPIED) or sudden


def _likeliest_holder(trace: Trace, forked_at: float) -> tuple[Holding | None, bool]:
    """The container of most objects in a Dataset, failing that anywhere."""
    found = [
        # Before the fork it may have had a passing name, such as self.paths.
        ((is_in_dataset, census.seconds >= forked_at, holding.objects), holding)
        for census in trace.censuses
        if census.worker is None
        for holding, is_in_dataset in _containers(census)
    ]
    if not found:
        return None, False
    (is_in_dataset, *_), holder = max(found, key=lambda pair: pair[0])
    return holder, bool(is_in_dataset)


def _containers(census: Census) -> list[tuple[Holding, bool]]:
    in_dataset: set[str] = set()
    heavy = {}
    for holding in census.holdings:
        if holding.role == "dataset" or holding.parent in in_dataset:
            in_dataset.add(holding.key)
        if holding.object_count >= _LEAST_OBJECTS and holding.objects >= _LEAST_COPIED:
            heavy[holding.key] = holding
    parents = {holding.parent for holding in heavy.values()}
    return [(holding, key in in_dataset) for key, holding in heavy.items() if key not in parents]


def _describe(trace: Trace, rise: Rise, holder: Holding | None, is_in_dataset: bool) -> Finding:
    workers = most_at_once(trace)
    growth = rise.amount * workers
    title = "Workers copy the parent's memory by reading it."
    who = f"Each of {workers} workers" if workers > 1 else "The worker"
    evidence = f"{who} has copied {format_size(rise.amount)}."
    place, edit, forecast = None, None, None
    if holder:
        title = f"Workers copy `{holder.name}` by reading it."
        evidence = (
            f"It is {plural(holder.object_count, 'Python object')} ({format_size(holder.objects)}), and "
            f"reading one writes to its reference count. {evidence}"
        )
        place, _ = latest_place(
            [h for census in trace.censuses for h in census.holdings if h.key == holder.key]
        )
        name = edits.assigned_name(place.source if place else None) or holder.name
        edit = f"{name} = labkit.SharedList({name})  # once it is complete" if holder.kind != "dict" else None
        forecast = memory_forecast(trace, rise, growth, ceiling=max(holder.objects * workers, growth))
    return Finding(
        "worker-copy-on-write",
        title,
        evidence,
        "Keep the items in one buffer, not as an object each: a `labkit.SharedList` or a NumPy array.",
        edit,
        holder.name if holder else None,
        held=holder.total if holder else None,
        forecast=forecast,
        lesson="01_worker_list_leak",
        estimated=bool(holder and holder.estimated),
        doubt=None
        if is_in_dataset or not holder
        else "It is the largest collection of objects, but not in a Dataset.",
        **located(place),
        **rated(rise, growth),
    )
