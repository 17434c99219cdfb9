"""Forecast a step's peak at a larger size.

The peak is not a polynomial of the size, because it moves from one moment of the step to another. But the
memory at each single moment is a polynomial. So each moment is extrapolated, and the highest is the forecast.
"""

import bisect
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from labkit.model.anatomy import Phase
from labkit.model.fit import Measurement, Site

LARGEST_SIZE = 2**40
_HIGHEST_DEGREE = 4  # attention over the pixels of a square image
_STEADY_CURVATURE = 1.5  # the most by which two estimates of a real square term may differ, as a factor


@dataclass(frozen=True)
class _Polynomial:
    """In Newton's form: c0 + c1 (x − x0) + c2 (x − x0)(x − x1) + …"""

    sizes: tuple[int, ...]
    coefficients: tuple[float, ...]

    def at(self, size: int) -> float:
        value = 0.0
        for known, coefficient in reversed(list(zip(self.sizes, self.coefficients, strict=False))):
            value = value * (size - known) + coefficient
        return value


class SizeForecast:
    def __init__(self, measurements: Sequence[Measurement]) -> None:
        self._measured = {item.size: item.peak for item in measurements}
        newest_first = sorted(measurements, key=lambda item: -item.size)
        sizes = tuple(item.size for item in newest_first)
        others = [{(site.name, site.phase): site for site in item.sites} for item in newest_first[1:]]
        extend = functools.cache(lambda values: _extend(sizes[: len(values)], values))
        self._moments: dict[tuple[_Polynomial, _Polynomial], Phase] = {}
        for site in newest_first[0].sites:
            matches = [site]
            for sites in others:  # a smaller size may have used another kernel
                if (site.name, site.phase) not in sites:
                    break
                matches.append(sites[site.name, site.phase])
            for held, added in _same_moments(matches):
                self._moments.setdefault((extend(held), extend(added)), site.phase)

    def peak_at(self, size: int) -> int:
        return self._measured[size] if size in self._measured else math.ceil(self._highest(size)[0])

    def phase_at(self, size: int) -> Phase:
        return self._highest(size)[1]

    def largest_within(self, limit: float) -> int:
        """0 if the forecast exceeds `limit` at each size."""
        start = max((size for size, peak in self._measured.items() if peak <= limit), default=0)
        end = min((size for size, peak in self._measured.items() if peak > limit and size > start), default=0)
        if not start:
            return 0
        return start + bisect.bisect_right(range(start + 1, end or LARGEST_SIZE + 1), limit, key=self.peak_at)

    def _highest(self, size: int) -> tuple[float, Phase]:
        return max((held.at(size) + added.at(size), phase) for (held, added), phase in self._moments.items())


def _same_moments(matches: list[Site]) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    """For each moment at a site, what was held and what was added at each size."""
    levels = [list(zip(site.held, site.added, strict=True)) for site in matches]
    alike = next((index for index, found in enumerate(levels) if len(found) != len(levels[0])), len(levels))
    if alike >= min(len(levels), 3):
        levels = levels[:alike]
    else:  # such as a loop over the length, which runs more often at a larger size
        levels = [[found[0], max(found, key=sum), found[-1]] for found in levels]
    for moment in zip(*levels, strict=True):
        yield tuple(held for held, _ in moment), tuple(added for _, added in moment)


def _extend(sizes: tuple[int, ...], values: tuple[int, ...]) -> _Polynomial:
    """A curve through the values at the largest sizes, which come first."""
    if len(values) == 1:  # with one point, assume that it is proportional to the size
        return _Polynomial(sizes, (values[0], max(values[0], 0) / sizes[0]))
    differences = [[Fraction(value) for value in values]]
    for order in range(1, min(len(values), _HIGHEST_DEGREE + 2)):
        last = differences[-1]
        differences.append(
            [(last[i] - last[i + 1]) / (sizes[i] - sizes[i + order]) for i in range(len(last) - 1)]
        )
    coefficients = [float(row[0]) for row in differences]
    for degree in range(len(coefficients) - 1):
        if coefficients[degree + 1] == 0 and (degree == 0 or coefficients[degree] > 0):
            return _Polynomial(sizes, tuple(coefficients[: degree + 1]))  # one more point confirms it exactly
    # Sizes are rounded, or a kernel has changed its method. One bend must not be taken for a square term.
    bends = differences[2][:2] if len(differences) > 2 else [Fraction(0)]
    is_square = min(bends) > 0 and bends[0] * _STEADY_CURVATURE >= bends[-1]
    return _Polynomial(sizes, (coefficients[0], max(coefficients[1], 0), float(bends[0]) if is_square else 0))
