"""What a monitored process and its sidecar say to each other."""

from dataclasses import dataclass

from labkit.model.trace import Trace
from labkit.recording.settings import Settings


@dataclass(frozen=True)
class StartMonitor:
    pid: int
    settings: Settings
    save: str | None
    keep: bool
    view: str | None  # None outside a notebook


@dataclass(frozen=True)
class Figures:
    """The newest figures, by names that suit a logger."""

    names: tuple[str, ...]
    values: tuple[float, ...]


@dataclass(frozen=True)
class Picture:
    png: str  # in base64
    caption: str


@dataclass(frozen=True)
class Recorded:
    trace: Trace
