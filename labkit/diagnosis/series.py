"""Tell a quantity that keeps setting new highs from one that levels off or comes and goes."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from labkit.model.holdings import Census
from labkit.model.trace import STEP_UNITS, Sample, Trace

Moment = Census | Sample
Fate = Literal["growing", "ended-with-job", "levelled", "released"]

_LEAST_RISES = 3
_NEARLY_ALL = 0.95
_FLAT_SHARE = 0.15  # of the rise's length: how long a plateau must last
_HICCUP_SECONDS = 1.0  # a garbage collection just before memory runs out is no plateau
_MODEL_CALLS = STEP_UNITS.index("model call")


@dataclass(frozen=True)
class Rise:
    moments: Sequence[Moment]
    first: int  # indexes into the series
    peak: int
    amount: float
    rises: int
    counter: int | None  # which of STEP_UNITS advanced meanwhile
    fate: Fate

    @property
    def is_leak(self) -> bool:
        return self.fate in ("growing", "ended-with-job")

    @property
    def unit(self) -> str:
        return "second" if self.counter is None else STEP_UNITS[self.counter]

    @property
    def steps(self) -> float:
        return self.advance_of(self.counter)

    @property
    def seconds(self) -> float:
        return self.advance_of(None)

    def advance_of(self, counter: int | None) -> float:
        return _span(self.moments[self.first], self.moments[self.peak], counter)


def find_rise(trace: Trace, moments: Sequence[Moment], values: Sequence[float], least: float) -> Rise | None:
    """The rise that is still a leak, failing that the largest. A value of 0 means "not there"."""
    rises = []
    earlier_peak = 0.0
    for run in _runs(values):
        if rise := _rise_in(trace, moments, values, run, least, earlier_peak):
            rises.append(rise)
        earlier_peak = max(earlier_peak, *(values[index] for index in run))
    return max(rises, key=lambda rise: (rise.is_leak, rise.amount), default=None)


def total_rise(moments: Sequence[Moment], values: Sequence[float]) -> Rise:
    """The way from the first value to the highest, however sudden."""
    peak = values.index(max(values))
    counters = _advancing(moments[0], moments[peak])
    return Rise(moments, 0, peak, values[peak] - values[0], 1, counters[0] if counters else None, "levelled")


def _runs(values: Sequence[float]) -> list[list[int]]:
    """Stretches in which the value never falls below half its high."""
    runs: list[list[int]] = [[]]
    high = 0.0
    for index, value in enumerate(values):
        is_blip = index + 1 < len(values) and values[index + 1] > high  # missed by one census
        if value < high / 2 and not is_blip:
            runs.append([])
            high = 0.0
        if value > 0 and value >= high / 2:
            runs[-1].append(index)
            high = max(high, value)
    return [run for run in runs if run]


def _rise_in(
    trace: Trace,
    moments: Sequence[Moment],
    values: Sequence[float],
    run: list[int],
    least: float,
    earlier_peak: float,
) -> Rise | None:
    base = values[run[0]]
    amount = max(values[index] for index in run) - base
    highs = [run[0]]
    for index in run:
        if values[index] > values[highs[-1]] + amount / 200:
            highs.append(index)
    jumps = [values[after] - values[before] for before, after in itertools.pairwise(highs)]
    # One or two jumps are a model or its optimizer's state coming into being.
    if (
        amount < least
        or len(jumps) < _LEAST_RISES
        or amount - sum(sorted(jumps)[-2:]) < min(least / 3, amount / 4)
    ):
        return None
    falls = sum(max(values[before] - values[after], 0) for before, after in itertools.pairwise(run))
    if falls > amount * max(1, len(run) / 40):
        return None
    top = next(index for index in run if values[index] >= base + _NEARLY_ALL * amount)
    counters = _advancing(moments[run[0]], moments[top])
    fate: Fate
    if _has_levelled(trace, moments, [index for index in highs if index <= top], top, run[-1], counters):
        fate = "levelled"
    elif base + amount <= 1.5 * earlier_peak:
        fate = "released"  # it has been this high before, and came down again
    elif run[-1] == len(values) - 1:
        fate = "growing"
    else:
        ended = _ended_soon_after(trace, moments[run[0]], moments[top], moments[run[-1] + 1])
        fate = "ended-with-job" if ended else "released"
    return Rise(moments, run[0], highs[-1], amount, len(jumps), counters[0] if counters else None, fate)


def _advancing(start: Moment, end: Moment) -> list[int]:
    advances = [_span(start, end, counter) for counter in range(len(start.counts))]
    counters = [
        counter for counter, steps in enumerate(advances) if steps >= max(_LEAST_RISES, max(advances) / 100)
    ]
    return [counter for counter in counters if counter != _MODEL_CALLS] or counters


def _has_levelled(
    trace: Trace, moments: Sequence[Moment], highs: list[int], top: int, last: int, counters: list[int]
) -> bool:
    """Whether the work that made it grow went on without it growing."""
    if not counters and _advancing(moments[top], trace.samples[-1]):
        return True  # it was filled before the loop
    # Model calls are no longer counted once training starts.
    is_superseded = counters == [_MODEL_CALLS] and trace.unit != STEP_UNITS[_MODEL_CALLS]
    clocks: Sequence[int | None] = counters if counters and not is_superseded else [None]
    for clock in clocks:
        length = _work(moments, highs[0], top, clock)
        # A leak of once an epoch is flat in between, so a plateau must outlast those pauses.
        pause = max(
            (_work(moments, before, after - 1, clock) for before, after in itertools.pairwise(highs)),
            default=0,
        )
        period = length / max(len(highs) - 1, 1) if pause else 0
        hiccup = _HICCUP_SECONDS if clock is None and trace.ran_out else 0
        if _work(moments, top, last, clock) < max(_FLAT_SHARE * length, 2 * pause, 1.3 * period, hiccup):
            return False
    return True


def _ended_soon_after(trace: Trace, start: Moment, top: Moment, gone: Moment) -> bool:
    end = trace.samples[-1]
    if isinstance(gone, Census) and gone.worker is None:  # a launcher or a shell outlives the trainer
        alive = (
            s for s in reversed(trace.samples) if any(process.pid == gone.pid for process in s.processes)
        )
        end = next(alive, end)
    return (
        trace.outcome != "running"
        and _span(gone, end, None) <= max(1.5, 0.3 * _span(start, top, None))
        and all(_span(gone, end, counter) <= 2 for counter in range(len(end.counts)))
    )


def _work(moments: Sequence[Moment], first: int, last: int, counter: int | None) -> float:
    """How far the job got between two moments. It stands still during a census."""
    looks = moments[first + 1 : last + 1] if counter is None else ()
    paused = sum(look.pause for look in looks if isinstance(look, Census))
    return max(_span(moments[first], moments[last], counter) - paused, 0)


def _span(start: Moment, end: Moment, counter: int | None) -> float:
    return end.seconds - start.seconds if counter is None else end.counts[counter] - start.counts[counter]
