"""Another process holds the memory."""

from labkit.diagnosis import policy
from labkit.diagnosis.peaks.shortage import Explanation, Shortage
from labkit.model.units import format_size

_LESSON = "06_leftover_processes"
_FIND_THEM = (
    "`labkit leftovers` lists the processes that hold the memory, and says which of them can be ended."
)


def explain(shortage: Shortage) -> Explanation | None:
    return _on_device(shortage) if shortage.side == "device" else _orphans(shortage) or _on_host(shortage)


def _on_device(shortage: Shortage) -> Explanation | None:
    refusal = shortage.refusal
    if shortage.trace.refusal and refusal.capacity is None and refusal.requested is None:
        return Explanation(
            f"{refusal.resource} did not have enough free memory for PyTorch to start.",
            "The driver ran out of memory before PyTorch had allocated anything, so other processes hold "
            "the device.",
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
        f"This job needed {format_size(shortage.need)} up to this point. The figure for other processes "
        "includes the driver's own memory.",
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
    who = f"{len(sizes)} orphans" if len(sizes) > 1 else "an orphan"
    return Explanation(
        f"{who} of an earlier trainer still {'hold' if len(sizes) > 1 else 'holds'} {format_size(size)}.",
        f"That trainer has ended, but its {first.name} (process {first.pid}) is still alive. "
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
        f"other processes hold {format_size(taken)} of the {format_size(room.limit)} of memory.",
        f"This job was killed when it was using {format_size(shortage.trace.peak)}.",
        _FIND_THEM,
        taken,
        taken,
        lesson=_LESSON,
    )
