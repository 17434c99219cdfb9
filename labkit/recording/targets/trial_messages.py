"""What the caller of a trial and the fork server say to each other."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StartTrial:
    """It comes with four descriptors: standard output and error, the pickled call, and its value."""

    address: str
    directory: str
    environment: tuple[tuple[str, ...], ...]  # names and values
    path: tuple[str, ...]
    start_method: str | None


@dataclass(frozen=True)
class StopTrial:
    pass


@dataclass(frozen=True)
class TrialStarted:
    pid: int
    folder: str | None  # its temporary folder


@dataclass(frozen=True)
class TrialExited:
    code: int | None  # None if it was stopped
