"""Worker processes pile up."""

from labkit.diagnosis.forecast import memory_forecast
from labkit.diagnosis.leaks import by_process, latest_place, tracks_of
from labkit.diagnosis.series import find_rise
from labkit.diagnosis.wording import located, rated
from labkit.model.holdings import Holding
from labkit.model.report import Finding
from labkit.model.trace import Trace
from labkit.model.units import format_size

_LEAST_ROUNDS = 4  # of starting more; loaders for training, validation and testing make three


def detect(trace: Trace) -> Finding | None:
    # Workers that start together are one round, so only the last sample at each step counts.
    at_step = {sample.counts if trace.steps else sample.seconds // 1: sample for sample in trace.samples}
    samples = [sample for sample in at_step.values() if len(sample.processes) > 1]
    rise = find_rise(trace, samples, [len(sample.processes) - 1 for sample in samples], _LEAST_ROUNDS)
    if rise is None or not rise.is_leak or rise.rises < _LEAST_ROUNDS:
        return None
    first, last = samples[rise.first], samples[rise.peak]
    growth = max(last.memory - first.memory, 1)
    track = _holder_track(trace)
    holder = next((holding for holding in reversed(track) if holding), None)
    place, _ = latest_place(track)
    is_persistent = place and "persistent_workers=True" in place.source
    return Finding(
        "leaked-workers",
        f"Worker processes pile up: `{holder.name}` keeps them alive."
        if holder
        else "Worker processes pile up.",
        f"They went from {len(first.processes) - 1} to {len(last.processes) - 1}, and memory rose by "
        f"{format_size(growth)}.",
        "Workers live as long as their iterator, or with `persistent_workers=True` their loader. "
        "Reuse one, or drop each when it is done; close a `Pool`.",
        place.source.replace("persistent_workers=True", "persistent_workers=False")
        if place and is_persistent
        else None,
        holder.name if holder else None,
        forecast=memory_forecast(trace, rise, growth),
        doubt=None if holder else "No variable was seen to hold them.",
        **located(place),
        **rated(rise, growth),
    )


def _holder_track(trace: Trace) -> list[Holding | None]:
    """The innermost holder that gained most of the processes."""
    tracks = [track for censuses in by_process(trace) for track in tracks_of(censuses).values()]
    counts = [[holding.processes for holding in track if holding] for track in tracks]
    gains = [max(count) - count[0] for count in counts]
    most = max(gains, default=0)
    return next((track for track, gain in zip(tracks, gains, strict=True) if gain >= max(0.7 * most, 2)), [])
