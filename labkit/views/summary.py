"""How a run went, in words."""

from collections.abc import Sequence

from labkit.trace import Activity, Frame, Hang, Trace
from labkit.units import format_duration, format_size, plural
from labkit.views.document import Block, Callout, Code, Paragraph, Table

_OUTCOMES = {
    "running": "running",
    "finished": "finished",
    "error": "raised an error",
    "out-of-memory": "ran out of memory",
    "over-budget": "stopped at the memory budget",
    "hung": "hung",
    "time-limit": "stopped at the time limit",
    "interrupted": "interrupted",
    "killed": "was killed",
}
_WAITS: dict[Activity, str] = {
    "running": "is running, but gets nowhere",
    "idle": "is waiting for input that does not come",
    "lock": "is waiting on a lock, with no timeout",
    "sleeping": "is sleeping",
    "reading": "is waiting to read from a pipe or socket",
    "disk": "is waiting for the disk",
    "stopped": "has been stopped by a signal",
    "unknown": "is waiting",
}
_INNERMOST_FRAMES = 4


def headline(trace: Trace) -> str:
    name = f"{trace.label}: " if trace.label else ""
    if not trace.samples:
        return name + ("starting…" if trace.outcome == "running" else f"{_OUTCOMES[trace.outcome]}.")
    length = format_duration(trace.seconds)
    if trace.steps:
        length = f"{plural(trace.steps, trace.unit)} ({length})"
    figures = f"Peak memory {format_size(trace.peak)}, growth {format_size(trace.growth)}"
    if trace.worker_peak:
        figures += f", largest worker {format_size(trace.worker_peak)}"
    if trace.device_growth is not None:
        figures += f", growth on the device {format_size(trace.device_growth)}"
    state = _OUTCOMES[trace.outcome] + ("," if trace.outcome == "running" else " after")
    return f"{name}{state if name else state.capitalize()} {length}. {figures}."


def status_line(trace: Trace) -> str:
    """One line for under a live plot."""
    stuck = trace.hang.stuck[0] if trace.hang else None
    return headline(trace) + (f" {stuck.name.capitalize()} {_WAITS[stuck.activity]}." if stuck else "")


def summarize(traces: Sequence[Trace]) -> list[Block]:
    if len(traces) == 1:
        return [Paragraph(headline(traces[0])), *_explain(traces[0])]
    blocks: list[Block] = [_table(traces)]
    for trace in traces:
        if trace.error:
            blocks.append(Callout([Paragraph(trace.label, strong=True), Code(trace.error)]))
    notes = dict.fromkeys(note for trace in traces for note in trace.notes)
    return blocks + [Paragraph(note) for note in notes]


def _explain(trace: Trace) -> list[Block]:
    blocks: list[Block] = []
    if trace.outcome == "over-budget":
        blocks.append(
            Paragraph(
                f"Its processes passed their budget of {format_size(trace.budget)} (`max_memory`), so labkit "
                "ended them, as the system's out-of-memory killer would at the real limit."
            )
        )
    if trace.outcome == "time-limit":
        blocks.append(Paragraph("To let it run for longer, raise `time_limit`."))
    if trace.hang:
        blocks.append(_describe_hang(trace.hang))
    if trace.error:
        blocks.append(Code(trace.error))
    return blocks + [Paragraph(note) for note in trace.notes]


def _describe_hang(hang: Hang) -> Block:
    first, *others = hang.stuck
    title = f"Nothing arrived for {format_duration(hang.waited)}: {first.name} {_WAITS[first.activity]}."
    blocks: list[Block] = [Paragraph(title, strong=True)]
    if first.stack:
        blocks.append(Code(format_stack(first.stack)))
    if others:
        blocks.append(Paragraph(f"Also stuck: {', '.join(process.name for process in others)}."))
    return Callout(blocks)


def format_stack(stack: Sequence[Frame]) -> str:
    """The user's frames and the innermost few, outermost first."""
    innermost = stack[-_INNERMOST_FRAMES:] if stack and not stack[-1].is_user_code else ()
    shown = [frame for frame in stack if frame.is_user_code or frame in innermost]
    return "\n".join(
        f"{frame.file}:{frame.line} in {frame.function}\n    {frame.source}".rstrip() for frame in shown
    )


def _table(traces: Sequence[Trace]) -> Table:
    columns = {
        "run": [trace.label for trace in traces],
        "outcome": [_OUTCOMES[trace.outcome] for trace in traces],
        "steps": [f"{trace.steps:,}" for trace in traces],
        "time": [format_duration(trace.seconds) for trace in traces],
        "peak": [format_size(trace.peak) for trace in traces],
        "growth": [format_size(trace.growth) for trace in traces],
        "largest worker": [_size_or_blank(trace.worker_peak) for trace in traces],
        "device growth": [_size_or_blank(trace.device_growth) for trace in traces],
        "stuck at": [_stuck_at(trace.hang) for trace in traces],
    }
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    return Table(list(filled), list(zip(*filled.values(), strict=True)))


def _size_or_blank(size: int | None) -> str:
    return "" if size is None else format_size(size)


def _stuck_at(hang: Hang | None) -> str:
    if hang is None:
        return ""
    process = hang.stuck[0]
    place = process.place
    return f"{process.name}: `{place.source or place.function}`" if place else process.name
