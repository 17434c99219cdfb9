"""How a job ended, from what was seen outside it and from what its processes said."""

import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from labkit.model.frame import Frame, innermost_own
from labkit.model.shortage import Refusal
from labkit.model.trace import LastPlace, Outcome
from labkit.recording.links import Link

# With these, a launcher or a pool only passes on the failure of a process below it.
_PASSED_ON = (
    "ChildFailedError",
    "ProcessRaisedException",
    "ProcessExitedException",
    "CalledProcessError",
    "BrokenProcessPool",
)
_DIED = "The process ended inside the monitored block."
_ONE_FAILURE_SECONDS = 60  # ranks that fail this close together fail for one reason


@dataclass(frozen=True)
class End:
    """The end of a job, or of one of its processes."""

    outcome: Outcome
    error: str | None = None
    place: LastPlace | None = None
    refusal: Refusal | None = None
    stack: tuple[Frame, ...] = ()  # as last seen, for a process that could not say how it ended


@dataclass(frozen=True)
class Departure:
    pid: int
    end: End
    at: float  # the last moment at which it was known to be alive
    is_rank: bool
    is_child: bool
    rank: int | None = None


def end_of_exit(code: int) -> End:
    if code == 0:
        return End("finished")
    if code > 0:
        return End("error", f"The process exited with code {code}.")
    if code == -signal.SIGINT:
        return End("interrupted")
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    return End("killed", f"The process was ended by {name} ({signal.strsignal(-code)}).")


def last_seen(link: Link) -> LastPlace | None:
    frame = innermost_own(link.last_stack)
    age = round(time.monotonic() - link.stack_seen_at, 1)
    return LastPlace(frame, link.rank, seconds_earlier=age) if frame else None


def _exactly(frame: Frame | None, link: Link) -> LastPlace | None:
    return LastPlace(frame, link.rank) if frame else None


def departure_of(link: Link) -> Departure:
    if crash := link.crash():
        frame = innermost_own(crash[1])
        end = End("killed", f"The process crashed: {crash[0]}.", _exactly(frame, link))
    elif ending := link.ending:
        end = End(ending.outcome, ending.error, _exactly(ending.place, link), ending.refusal)
    else:
        end = End("killed", None, last_seen(link), stack=link.last_stack)  # or it left through os._exit
    return Departure(
        link.pid,
        end,
        link.alive_at,
        link.is_rank,
        link.greeting.is_child,
        link.rank if link.is_rank else None,
    )


def conclude(root: int, outside: End | None, departures: Sequence[Departure]) -> End:
    """`outside` is what the job's exit says, where there is one. `departures` are in order of time."""
    own = next((gone for gone in reversed(departures) if gone.pid == root), None)
    if outside is None:
        end = own.end if own else End("killed")
        return replace(end, error=end.error or _DIED) if end.outcome == "killed" else end
    if outside.outcome in ("finished", "running", "ended"):
        return outside
    # The root may be a shell, whose failure is that of the last program that it ran.
    top = own or next((gone for gone in reversed(departures) if not gone.is_child), None)
    culprit = _culprit(top, [gone for gone in departures if gone.end.outcome != "finished"])
    if culprit is None:
        return outside
    end = culprit.end
    if outside.outcome == "interrupted" or (culprit is own and outside.outcome == "killed"):
        return replace(outside, place=end.place, stack=end.stack)
    if end.error or end.outcome == "interrupted":
        return end
    if culprit is own or outside.outcome == "killed":
        return replace(outside, place=end.place, stack=end.stack)
    return replace(end, error=f"One of its processes was killed, or called `os._exit`. {outside.error}")


def _culprit(top: Departure | None, failed: Sequence[Departure]) -> Departure | None:
    if ranks := [gone for gone in failed if gone.is_rank]:
        latest = max(gone.at for gone in ranks)
        together = [gone for gone in ranks if latest - gone.at < _ONE_FAILURE_SECONDS]
        # The first rank to fail makes the others fail. Those that a launcher ends leave no error.
        return min(together, key=lambda gone: (gone.at, gone.end.error is None))
    if top and top.end.error in _PASSED_ON:
        below = [gone for gone in reversed(failed) if gone.end.error not in _PASSED_ON]
        return next((gone for gone in below if gone.end.error), below[0] if below else top)
    return top if top in failed else None
