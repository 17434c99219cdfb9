"""Name lines where they end, without one name covering another."""

import textwrap
from dataclasses import dataclass

from matplotlib.axes import Axes

from labkit.views.style import FONT_SIZE

_LINE_POINTS = FONT_SIZE * 1.25
_WIDTH_CHARACTERS = 27
# Faint enough not to be taken for data.
_LEADER = {"arrowstyle": "-", "relpos": (0, 0.5), "lw": 0.9, "ls": (0, (1, 4)), "alpha": 0.7}


@dataclass(frozen=True)
class LineEnd:
    text: str
    x: float
    y: float
    colour: str


def label_lines(axes: Axes, ends: list[LineEnd]) -> None:
    """Write the names in the right margin. Call it once the axes' limits are final."""
    bottom, top = axes.get_ylim()
    line_height = (top - bottom) * _LINE_POINTS / (axes.bbox.height * 72 / axes.figure.dpi)
    ends = sorted(ends, key=lambda end: end.y)
    texts = [_wrapped(end.text) for end in ends]
    heights = [(len(lines) + 0.15) * line_height for lines in texts]
    for end, lines, y in zip(
        ends, texts, _spread([end.y for end in ends], heights, bottom, top), strict=True
    ):
        axes.annotate(
            "\n".join(lines),
            (end.x, end.y),
            xytext=(1.025, y),
            textcoords=("axes fraction", "data"),
            color=end.colour,
            fontsize=FONT_SIZE,
            verticalalignment="center",
            parse_math=False,
            annotation_clip=False,
            arrowprops=_LEADER | {"color": end.colour},
        )


def _wrapped(text: str) -> list[str]:
    parts = text.splitlines()[:2]
    return [
        line
        for part in parts
        for line in textwrap.wrap(part, _WIDTH_CHARACTERS, max_lines=2, placeholder="…")
    ]


def _spread(wanted: list[float], heights: list[float], bottom: float, top: float) -> list[float]:
    placed = []
    for y, height in zip(wanted, heights, strict=True):
        placed.append(max(y, bottom + height / 2))
        bottom = placed[-1] + height / 2
    for index in reversed(range(len(placed))):
        placed[index] = min(placed[index], top - heights[index] / 2)
        top = placed[index] - heights[index] / 2
    return placed
