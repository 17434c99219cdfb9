"""Choose the sizes that `fit` measures, and measure each in a child process."""

from collections.abc import Callable

from labkit.api.sessions import new_session
from labkit.api.trial import HANG_AFTER, TIME_LIMIT, trial_settings
from labkit.diagnosis.size_forecast import LARGEST_SIZE, SizeForecast
from labkit.model.errors import LabkitError
from labkit.model.fit import Measurement
from labkit.model.units import GB
from labkit.probe.anatomy.sites import measure
from labkit.recording.targets.call_pickling import pack_call
from labkit.recording.targets.trial import ForkedCall

REACH = 8  # a forecast should be at most this many times the largest measured size
SETTLED = 0.02  # a forecast is trusted if the last measurement changed it by less than this

_FIRST_SIZES = (2, 4, 6, 8)  # size 1 takes other kernels, and BatchNorm refuses it
_MOST_SIZES = 12
_MOST_GROWTH = GB  # how far a measured size's peak may exceed the smallest size's
_LONGEST_STEP_SECONDS = 20


class FailedSizeError(LabkitError):
    def __init__(self, size: int, outcome: str, error: str | None) -> None:
        super().__init__(f"The step did not run at size {size:,} ({outcome}).\n{error or ''}".strip())
        self.size, self.outcome = size, outcome


class SizeSearch:
    def __init__(self, make_step: Callable[[int], object], limit: int) -> None:
        self.measurements: list[Measurement] = []  # by size
        self.failure: FailedSizeError | None = None  # of a size after the first few
        self._make_step, self._limit = make_step, limit

    def measure(self, size: int) -> None:
        target = ForkedCall(pack_call(measure, (self._make_step, size)))
        with new_session(target, trial_settings(None, HANG_AFTER, TIME_LIMIT)) as session:
            session.follow(lambda: None)
        if isinstance(target.value, str):
            raise LabkitError(
                f"make_step({size}) returned {target.value}, not a function. It should build the model and a "
                "batch, and return a function that runs one step: `return step`, not `return step()`."
            )
        if not isinstance(target.value, Measurement):
            trace = session.trace()
            raise FailedSizeError(size, trace.outcome, trace.error)
        self.measurements = sorted([*self.measurements, target.value], key=lambda item: item.size)

    def measure_enough(self) -> None:
        for size in _FIRST_SIZES:
            if not self._may_fit(size):
                self._finish_among_small_sizes()
                return
            self.measure(size)
        while larger := self._next_size():
            try:
                self.measure(larger)
            except FailedSizeError as failure:
                self.failure = failure
                return

    def change_by_last_measurement(self, size: int) -> float:
        """The relative change that the largest measurement made to the forecast for `size`."""
        now, before = (
            SizeForecast(items).peak_at(size) for items in (self.measurements, self.measurements[:-1])
        )
        return now / max(before, 1) - 1

    def _may_fit(self, size: int) -> bool:
        if len(self.measurements) < 2:
            return all(item.peak <= self._limit for item in self.measurements)
        return SizeForecast(self.measurements).largest_within(self._limit) >= size

    def _finish_among_small_sizes(self) -> None:
        """Too few points for a forecast, so the answer itself is measured."""
        size = 1 + max((item.size for item in self.measurements if item.peak <= self._limit), default=0)
        if size > 1 and not self._may_fit(size):
            return
        try:
            self.measure(size)
        except FailedSizeError as failure:
            self.failure = failure

    def _next_size(self) -> int | None:
        forecast, last = SizeForecast(self.measurements), self.measurements[-1]
        answer = forecast.largest_within(self._limit)
        if answer == LARGEST_SIZE or len(self.measurements) == _MOST_SIZES:
            return None
        if answer <= REACH * last.size and abs(self.change_by_last_measurement(answer)) <= SETTLED:
            return None
        for factor in (4, 2) if answer > 2 * REACH * last.size else (2,):
            size = factor * last.size
            is_small = forecast.peak_at(size) - self.measurements[0].peak <= _MOST_GROWTH
            if 2 * size <= answer and is_small and last.seconds * factor <= _LONGEST_STEP_SECONDS:
                return size
        return None
