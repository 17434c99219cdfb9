"""Boxes, words and arrows on a white card, which reads well in light and dark themes."""

import io
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from labkit.views.fonts import drawable, use_extra_fonts
from labkit.views.style import INK, WIDTH_PIXELS

Point = tuple[float, float]


class Sketch:
    """A card 100 units wide, with its origin at the bottom left. It displays itself in a notebook."""

    def __init__(self, description: str, height: float) -> None:
        self.description = description
        self.figure = Figure(figsize=(10, height / 10), facecolor="white")
        self._axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, 100), ylim=(0, height))
        self._axes.set_axis_off()

    def box(self, corner: Point, size: Point, fill: str, edge: str | None = None, dash: str = "-") -> None:
        shape = f"round,pad=0,rounding_size={min(0.8, min(size) / 4)}"
        patch = FancyBboxPatch(corner, *size, boxstyle=shape, fc=fill, ec=edge or fill, ls=dash, lw=1.8)
        self._axes.add_patch(patch)

    def tile(self, corner: Point, size: Point, text: str, fill: str, colour: str = "white") -> None:
        self.box(corner, size, fill)
        self.write((corner[0] + size[0] / 2, corner[1] + size[1] / 2), text, colour)

    def write(
        self,
        at: Point,
        text: str,
        colour: str = INK,
        *,
        bold: bool = False,
        size: int = 13,
        ha: str = "center",
    ) -> None:
        weight = "bold" if bold else "normal"
        self._axes.text(
            *at, drawable(text), color=colour, weight=weight, size=size, ha=ha, va="center", parse_math=False
        )

    def curve(self, xs: Any, ys: Any, colour: str, width: float) -> None:
        self._axes.plot(xs, ys, color=colour, linewidth=width)

    def arrow(self, start: Point, end: Point, colour: str = INK) -> None:
        look = {"arrowstyle": "-|>", "color": colour, "lw": 1.8, "shrinkA": 0, "shrinkB": 0}
        self._axes.annotate("", end, start, arrowprops=look)

    def _repr_png_(self) -> tuple[bytes, dict[str, Any]]:
        use_extra_fonts(self.figure)
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format="png", dpi=120, facecolor="white")
        return buffer.getvalue(), {"width": WIDTH_PIXELS}

    def __repr__(self) -> str:
        return f"<Diagram: {self.description}>"
