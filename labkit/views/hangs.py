"""Where a stuck process is."""

from collections.abc import Sequence

from labkit.model.frame import Frame
from labkit.model.trace import Hang
from labkit.model.waits import Waiter
from labkit.views.document import Block, Callout, Chain, Code, Paragraph

_INNERMOST_FRAMES = 4


def describe_hang(hang: Hang) -> Block:
    return Callout([Paragraph(hang.summary, strong=True), *describe_stacks(hang, native=False)])


def describe_stacks(hang: Hang, native: bool = True) -> list[Block]:
    first, *others = hang.stuck
    blocks: list[Block] = [Code(format_stack(first.stack))] if first.stack else []
    if native and first.native_stack:
        blocks += [
            Paragraph("From there, it called this native code:"),
            Code("\n".join(reversed(first.native_stack))),
        ]
    if others and first.rank not in hang.waiting:
        blocks.append(Paragraph(f"Also stuck: {', '.join(process.name for process in others)}."))
    return blocks


def describe_waiters(waiters: Sequence[Waiter]) -> Chain:
    boxes = [
        (one.name, one.state, f"{one.place.file}:{one.place.line}", one.place.source)
        if one.place
        else (one.name, one.state, "", "")
        for one in waiters
    ]
    return Chain(boxes, is_circle=len(waiters) > 1 and waiters[-1].waits)


def format_stack(stack: Sequence[Frame]) -> str:
    """The user's frames and the innermost few, outermost first."""
    stack = [frame for frame in stack if frame.file != "<frozen runpy>"]  # it only started the program
    innermost = stack[-_INNERMOST_FRAMES:] if stack and not stack[-1].is_user_code else ()
    shown = [frame for frame in stack if frame.is_user_code or frame in innermost]
    return "\n".join(
        f"{frame.file}:{frame.line} in {frame.function}\n    {frame.source}".rstrip() for frame in shown
    )
