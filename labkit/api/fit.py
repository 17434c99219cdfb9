"""Forecast the largest batch size or length that fits."""

import inspect
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from labkit.api.size_search import REACH, SETTLED, SizeSearch
from labkit.diagnosis.size_forecast import LARGEST_SIZE, SizeForecast
from labkit.model.errors import LabkitError
from labkit.model.fit import Fit, Point
from labkit.model.units import format_size, parse_size
from labkit.views.document import to_text
from labkit.views.fit import describe_fit
from labkit.views.notebook import in_notebook, show_blocks, show_png

if TYPE_CHECKING:
    import pandas

MARGIN = 0.05
_LARGEST_MARGIN = 0.5
_CURVE_POINTS = 60


class SizeFit:
    """What `fit` found. The attribute `details` has every measurement."""

    def __init__(self, details: Fit, forecast: SizeForecast) -> None:
        self.details = details
        self._forecast = forecast

    @property
    def size(self) -> int:
        """The largest size that is forecast to fit, with the margin."""
        return self.details.largest.size

    def peak_at(self, size: int) -> int:
        """The forecast for any size, in bytes, without the margin."""
        return self._forecast.peak_at(_whole_size(size))

    def to_frame(self) -> "pandas.DataFrame":
        """One row per measured size, and one for the forecast."""
        import pandas

        points = sorted({*self.details.measured, self.details.largest}, key=lambda point: point.size)
        rows = [
            (at.size, at.peak, "measured" if at in self.details.measured else "forecast") for at in points
        ]
        return pandas.DataFrame(rows, columns=["size", "peak", "kind"])

    def __repr__(self) -> str:
        return to_text(describe_fit(self.details))

    def _ipython_display_(self) -> None:
        if in_notebook():
            from labkit.views.fit_plot import fit_png

            show_png(fit_png(self.details), "<Plot of the measured peaks and the forecast>")
        show_blocks(describe_fit(self.details))


def fit(
    make_step: Callable[[int], Callable[[], object]], limit: int | str, *, sizes: Iterable[int] | None = None
) -> SizeFit:
    """Measure a few small sizes in child processes, and forecast the largest size within `limit`.

    Args:
        make_step: Builds the model, the optimizer and a batch for a size, and returns a function that runs
            one step. The size can be a batch size, a length, or any other whole number.
        limit: The memory for tensors, such as "8GB". Python, PyTorch and a CUDA context need extra memory.
        sizes: Four or more sizes to measure. By default 2, 4, 6 and 8, and then larger ones as needed.
    """
    name, limit = _name_of_size(make_step), parse_size(limit)
    search = SizeSearch(make_step, limit)
    if sizes is None:
        search.measure_enough()
    else:
        for size in _checked(sizes):
            search.measure(size)
    forecast = SizeForecast(search.measurements)
    return SizeFit(_conclude(name, limit, search, forecast), forecast)


def _conclude(name: str, limit: int, search: SizeSearch, forecast: SizeForecast) -> Fit:
    measured = tuple(Point(item.size, item.peak) for item in search.measurements)
    size, margin, notes = forecast.largest_within(limit), MARGIN, []
    if size == 0:
        raise LabkitError(
            f"Nothing fits in {format_size(limit)}: at size {measured[0].size:,}, the step already needs "
            f"{format_size(measured[0].peak)}. labkit.anatomy(make_step({measured[0].size})) shows what "
            "uses that memory."
        )
    if size == LARGEST_SIZE:
        raise LabkitError(
            f"The step's memory does not grow from size {measured[0].size:,} to {measured[-1].size:,}. Does "
            "make_step use its argument? If it rounds the size, pass larger sizes, such as sizes=(64, 128, "
            "192, 256)."
        )
    if size > measured[-1].size and abs(change := search.change_by_last_measurement(size)) > SETTLED:
        margin = min(MARGIN + abs(change), _LARGEST_MARGIN)
        notes.append(
            f"The last measurement changed the forecast by {change:+.0%}, so the margin is larger than usual."
        )
    proven = max(point.size for point in measured if point.peak <= limit)
    size = max(forecast.largest_within(limit / (1 + margin)), proven)
    if (failure := search.failure) and failure.outcome == "error":
        size = proven
        notes.append(f"Memory is not the only limit. {failure}")
    elif failure:
        notes.append(f"Size {failure.size:,} could not be measured on this machine ({failure.outcome}).")
        size = proven if len(measured) < 4 else size
    if size > REACH * measured[-1].size:
        notes.append(
            f"This is {size / measured[-1].size:,.0f} times the largest size measured. A forecast is less "
            f"certain when that factor exceeds {REACH}. To measure larger sizes, pass `sizes`."
        )
    first, last = measured[0].size, max(round(forecast.largest_within(limit) * 1.08), measured[-1].size)
    drawn = {first + (last - first) * index // _CURVE_POINTS for index in range(_CURVE_POINTS + 1)}
    curve = tuple(Point(at, forecast.peak_at(at)) for at in sorted(drawn | {size}))
    largest, device = Point(size, forecast.peak_at(size)), search.measurements[-1].device
    return Fit(name, device, limit, margin, largest, forecast.phase_at(size), measured, curve, tuple(notes))


def _name_of_size(make_step: Any) -> str:
    advice = "make_step must be a function that takes a size, and returns a function that runs one step"
    if not callable(make_step):
        raise LabkitError(f"{advice}, not {type(make_step).__name__}.")
    try:
        name, value = next(iter(inspect.signature(make_step).bind(1).arguments.items()))
    except TypeError as error:
        raise LabkitError(f"{advice}. This one cannot be called with one argument: {error}.") from None
    except ValueError:  # a built-in
        return "size"
    return name if value == 1 else "size"  # else it takes *args


def _checked(sizes: Iterable[int]) -> list[int]:
    checked = sorted(set(map(_whole_size, sizes))) if isinstance(sizes, Iterable) else []
    if len(checked) < 4:
        raise LabkitError(f"sizes must be four or more different sizes, such as (2, 4, 6, 8), not {sizes!r}.")
    return checked


def _whole_size(size: Any) -> int:
    if not hasattr(size, "__index__") or size < 1:
        raise LabkitError(f"A size must be a whole number of 1 or more, not {size!r}.")
    return operator.index(size)
