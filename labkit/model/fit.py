"""What `fit` measures at each size, and what it concludes."""

from dataclasses import dataclass

from .anatomy import Phase


@dataclass(frozen=True, slots=True)
class Site:
    """One operation at one place in the code, and the memory in use after each allocation there."""

    name: str
    phase: Phase
    held: tuple[int, ...]  # bytes when the operation began
    added: tuple[int, ...]  # bytes that it has taken since


@dataclass(frozen=True, slots=True)
class Measurement:
    size: int
    device: str
    peak: int
    seconds: float  # of one plain step
    sites: tuple[Site, ...]


@dataclass(frozen=True, slots=True)
class Point:
    size: int
    peak: int


@dataclass(frozen=True, slots=True)
class Fit:
    """The largest size within a limit."""

    name: str  # of the size, such as "batch_size"
    device: str
    limit: int
    margin: float  # the forecast is raised by this share before it is compared with the limit
    largest: Point
    phase: Phase  # of the peak at the largest size
    measured: tuple[Point, ...]
    curve: tuple[Point, ...]  # the forecast, for drawing
    notes: tuple[str, ...] = ()

    @property
    def is_measured(self) -> bool:
        return self.largest in self.measured
