"""One style for every figure: Okabe and Ito's colour-blind-safe colours, in large type."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BROKEN = "#D55E00"
FIXED = "#0072B2"
INK = "#222222"
MUTED = "#666666"
FAINT = "#E4E4E4"
FONT_SIZE = 12
WIDTH_PIXELS = 900
LABEL_WIDTH = 27  # the characters that fit in the margin of a plot

TITLE_STYLE: dict[str, Any] = {
    "fontsize": FONT_SIZE + 1,
    "fontweight": "bold",
    "color": INK,
    "parse_math": False,
}


def style_axes(axes: "Axes", title: str, y_label: str = "") -> None:
    axes.set_facecolor("white")
    axes.set_title(title, loc="left", **TITLE_STYLE)
    axes.set_ylabel(y_label, fontsize=FONT_SIZE, color=INK)
    axes.tick_params(labelsize=FONT_SIZE - 1, colors=MUTED)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(MUTED)
    axes.grid(axis="y", color=FAINT)
    axes.set_axisbelow(True)
