"""Find the holders that keep growing: in each branch of the tree, the innermost one."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from labkit.diagnosis import edits
from labkit.diagnosis.series import Rise, find_rise
from labkit.model.frame import Frame
from labkit.model.holdings import FIGURES, Census, DeviceLevel, Holding
from labkit.model.trace import Trace
from labkit.model.units import MB

LEAST_GROWTH = 20 * MB
_LEAST_WASTE = 48 * MB
_LEAST_PER_STEP = 256  # below this lies a history of numbers
_LEAST_HOOKS = 40
_LEAST_HANDLES = 100
_LEAST_REBUILDS = 12


@dataclass(frozen=True)
class Leak:
    holding: Holding  # at its height
    gained: Holding  # its figures are what was added during the rise
    rise: Rise
    census: Census  # at its height
    place: Frame | None
    place_was_seen: bool
    evaluating: bool
    device: DeviceLevel | None  # the one that it fills, if it is mostly on one

    @property
    def ceiling(self) -> float | None:
        """The most that a container with a declared capacity can come to hold."""
        holding = self.holding
        return (
            holding.total * holding.capacity / holding.length if holding.capacity and holding.length else None
        )

    @property
    def is_graph(self) -> bool:
        return self.gained.graph >= 0.35 * self.gained.total > 0

    @property
    def is_one_buffer(self) -> bool:
        """It has no more tensors than before, only larger ones."""
        return self.gained.tensor_count == 0 and self.gained.tensors > self.gained.total / 2

    @property
    def is_pinned(self) -> bool:
        return self.gained.pinned >= 0.6 * self.gained.total > 0


def by_process(trace: Trace) -> list[list[Census]]:
    groups = collections.defaultdict(list)
    for census in trace.censuses:
        groups[census.pid].append(census)
    return list(groups.values())


def tracks_of(censuses: Sequence[Census]) -> dict[str, list[Holding | None]]:
    """Each holder through all censuses, children before their parents."""
    tracks: dict[str, list[Holding | None]] = {}
    for index, census in enumerate(censuses):
        for holding in census.holdings:
            tracks.setdefault(holding.key, [None] * len(censuses))[index] = holding
    return dict(reversed(tracks.items()))


def latest_place(track: Sequence[Holding | None]) -> tuple[Frame | None, bool]:
    placed = [holding for holding in reversed(track) if holding and holding.place]
    best = max(placed, key=lambda holding: holding.place_was_seen, default=None)
    return (best.place, best.place_was_seen) if best else (None, False)


def find_leaks(trace: Trace, censuses: Sequence[Census], least_growth: int) -> Iterator[Leak]:
    explained: dict[str | None, list[list[Holding | None]]] = collections.defaultdict(list)
    for key, track in tracks_of(censuses).items():
        latest = next(holding for holding in reversed(track) if holding)
        if latest.in_forward:
            continue
        own = [
            _less(holding, [inner[index] for inner in explained[key]]) for index, holding in enumerate(track)
        ]
        rise = _rise_of(trace, censuses, own, latest, least_growth)
        explained[latest.parent] += [track] if rise else explained[key]
        if rise is None or (before := own[rise.first]) is None or (after := own[rise.peak]) is None:
            continue
        gained = _less(after, [before]) or after
        gained = dataclasses.replace(gained, length=(after.length or 0) - (before.length or 0))
        during = censuses[rise.first : rise.peak + 1]
        evaluating = all(census.evaluating for census in during)
        device = during[-1].fastest_filling(during[0]) if gained.on_device > gained.total / 2 else None
        leak = Leak(after, gained, rise, censuses[rise.peak], *latest_place(track), evaluating, device)
        if _is_fault(trace, leak) and _is_borne_out(leak, censuses):
            yield leak


def _rise_of(
    trace: Trace, censuses: Sequence[Census], track: list[Holding | None], latest: Holding, least_growth: int
) -> Rise | None:
    def rise(values: list[int], least: int) -> Rise | None:
        return find_rise(trace, censuses, values, least) if max(values) >= least else None

    return (
        rise([holding.total if holding else 0 for holding in track], least_growth)
        or rise([holding.handles if holding else 0 for holding in track], _LEAST_HANDLES)
        or (
            rise([h.length or 0 if h else 0 for h in track], _LEAST_HOOKS) if latest.role == "hooks" else None
        )
    )


def _is_fault(trace: Trace, leak: Leak) -> bool:
    gained, rise, role = leak.gained, leak.rise, leak.holding.role
    if role in ("garbage", "optimizer") or gained.processes >= 2:
        return False  # bounded, or another detector's
    if leak.ceiling is not None:
        room = leak.device.limit if leak.device else trace.room and trace.room.reachable
        return rise.is_leak and (trace.ran_out or leak.ceiling > (room or leak.ceiling))
    if role == "predictions":  # let go of after each evaluation, which is too late for the peak
        return rise.is_leak or gained.total >= 2 * _LEAST_WASTE
    if leak.is_one_buffer and rise.rises < _LEAST_REBUILDS:
        # Either concatenated to, or replaced by the next phase's larger input.
        return rise.is_leak and leak.place is not None and edits.builds_on_itself(leak.place.source)
    if rise.is_leak:
        is_trickle = rise.counter is not None and gained.total / rise.steps < _LEAST_PER_STEP
        return not is_trickle or role == "hooks" or gained.handles > 0
    # Let go of in time, but it never needed to be held. A graph that waits for backward() is needed.
    is_needless = leak.is_pinned or (leak.is_graph and (leak.evaluating or _outlives_backward(leak)))
    return is_needless and gained.total >= _LEAST_WASTE


def _outlives_backward(leak: Leak) -> bool:
    """A window of losses that each backward() empties can, seen now and then, look like one slow rise."""
    calls, rises = leak.rise.advance_of(2), leak.rise.rises
    return calls >= rises >= 5 and (leak.gained.length or 0) <= 8 * calls


def _is_borne_out(leak: Leak, censuses: Sequence[Census]) -> bool:
    """A sample cannot tell new objects from more references to old ones, but the process's size can."""
    if not leak.holding.estimated or leak.gained.total < LEAST_GROWTH:
        return True
    during = censuses[leak.rise.first : leak.rise.peak + 1]
    resident = [census.resident + census.device for census in during]
    allocated = [census.allocated for census in during]
    return any(max(sizes) - min(sizes) >= leak.gained.total / 5 for sizes in (resident, allocated))


def _less(holding: Holding | None, parts: Sequence[Holding | None]) -> Holding | None:
    if holding is None or not any(parts):
        return holding
    figures: dict[str, Any] = {
        name: max(getattr(holding, name) - sum(getattr(part, name) for part in parts if part), 0)
        for name in FIGURES
    }
    return dataclasses.replace(holding, **figures)
