"""The table of `labkit.holders()`."""

from collections.abc import Sequence

from labkit.model.holdings import Holder
from labkit.model.units import format_size, plural
from labkit.views.document import Block, Paragraph, Table

_MOST_ROWS = 15


def describe_holders(holders: Sequence[Holder]) -> list[Block]:
    if not holders:
        return [Paragraph("No variable holds a tensor or an array.")]
    shown = [row for row in holders[:_MOST_ROWS] if row.total >= holders[0].total / 1000]
    hidden = holders[len(shown) :]
    columns = {
        "holder": [f"`{row.name}`" + (f" in `{row.function}`" if row.function else "") for row in shown],
        "total": [("about " if row.estimated else "") + format_size(row.total) for row in shown],
        "count": [f"{row.count:,}" for row in shown],
        "tensors": [_size(row.tensors) for row in shown],
        "pinned by views": [_size(row.pinned) for row in shown],
        "held by graphs": [_size(row.graph) for row in shown],
        "on a device": [_size(row.on_device) for row in shown],
        "to release it": [row.release for row in shown],
    }
    total = f"Variables hold {format_size(sum(row.total for row in holders))} of tensors and arrays"
    if hidden:
        rest = format_size(sum(row.total for row in hidden))
        total += f". The table leaves out {plural(len(hidden), 'small holder')} ({rest})"
    return [Table.of_filled(columns), Paragraph(f"{total}.")]


def _size(size: int) -> str:
    return format_size(size) if size else ""
