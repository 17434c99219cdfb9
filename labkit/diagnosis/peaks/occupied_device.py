"""Another process holds the memory."""

from labkit.diagnosis import policy
from labkit.diagnosis.peaks.shortage import Explanation, Shortage
from labkit.model.units import format_size

_LESSON = "06_leftover_processes"
_FIND_THEM = "`labkit leftovers` lists who holds it, and which of them can be ended."


def explain(shortage: Shortage) -> Explanation | None:
    return _on_device(shortage) if shortage.side == "device" else _orphans(shortage) or _on_host(shortage)


def _on_device(shortage: Shortage) -> Explanation | None:
    refusal = shortage.refusal
    if shortage.trace.refusal and refusal.capacity is None and refusal.requested is None:
        return Explanation(
            f"{refusal.resource} had no room even to start on.",
            "The driver refused before PyTorch had allocated anything, so other processes hold the device.",
            f"{_FIND_THEM} Or choose a free device.",
            0,
            0,
            doubt="labkit could not read the device's figures.",
            lesson=_LESSON,
        )
    taken, capacity = refusal.taken or 0, refusal.capacity or 0
    if not capacity or taken < policy.OCCUPIED_SHARE * capacity or shortage.need > capacity:
        return None
    return Explanation(
        f"other processes hold {format_size(taken)} of the {format_size(capacity)} on {refusal.resource}.",
        f"This job needed {format_size(shortage.need)} up to here. The driver counts among the others.",
        f"{_FIND_THEM} Or choose a free device.",
        taken,
        taken,
        lesson=_LESSON,
    )


def _orphans(shortage: Shortage) -> Explanation | None:
    orphans = {process.pid: process for process in shortage.trace.orphans}
    last = shortage.trace.samples[-1]
    sizes = {one.pid: one.memory.private or 0 for one in last.processes if one.pid in orphans}
    size = sum(sizes.values())
    if not size or size < policy.PEAK_SHARE * last.memory:
        return None
    first = orphans[max(sizes, key=sizes.__getitem__)]
    others = f" and {len(sizes) - 1} more" if len(sizes) > 1 else ""
    return Explanation(
        f"an orphan{others} of an earlier trainer still holds {format_size(size)}.",
        f"That trainer is gone, but its {first.name} (process {first.pid}) is not. "
        "A forked worker keeps all the memory that its parent had.",
        "End the orphan before the next job starts: `labkit leftovers --kill`.",
        size,
        size,
        place=first.place,
        lesson=_LESSON,
    )


def _on_host(shortage: Shortage) -> Explanation | None:
    room = shortage.trace.room
    if shortage.trace.outcome != "killed" or not room or room.reachable > room.limit / 2:
        return None
    taken = room.limit - room.reachable
    return Explanation(
        f"other processes hold {format_size(taken)} of the {format_size(room.limit)} that there is.",
        f"This job was killed at {format_size(shortage.trace.peak)}.",
        _FIND_THEM,
        taken,
        taken,
        lesson=_LESSON,
    )
