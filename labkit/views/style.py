"""One look for every figure: Okabe and Ito's colour-blind-safe colours, in large type."""

import itertools
from collections.abc import Sequence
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

EARLIER = "\u200b"  # invisible; a label that starts with it is drawn faintly

_OTHERS = ("#333333", "#009E73", "#B8609A", "#B07A00", "#777777")
_DASHES = ("-", (0, (5, 2)), (0, (1, 1.5)), (0, (6, 2, 1, 2)))


def line_styles(labels: Sequence[str]) -> list[dict[str, Any]]:
    """Labels that start with "broken" or "fixed" get those colours, and differ by their dashes."""
    families = {
        EARLIER: itertools.cycle([("#A0A0A0", dash) for dash in _DASHES]),
        "broken": itertools.cycle([(BROKEN, dash) for dash in _DASHES]),
        "fixed": itertools.cycle([(FIXED, dash) for dash in _DASHES]),
        "": itertools.cycle([(colour, dash) for dash in _DASHES for colour in _OTHERS]),
    }
    chosen = [
        next(next(styles for word, styles in families.items() if label.lower().startswith(word)))
        for label in labels
    ]
    return [{"color": colour, "linestyle": dash} for colour, dash in chosen]


def style_axes(axes: "Axes", title: str, y_label: str = "") -> None:
    axes.set_facecolor("white")
    axes.set_title(title, loc="left", fontsize=FONT_SIZE + 1, fontweight="bold", color=INK, parse_math=False)
    axes.set_ylabel(y_label, fontsize=FONT_SIZE, color=INK)
    axes.tick_params(labelsize=FONT_SIZE - 1, colors=MUTED)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(MUTED)
    axes.grid(axis="y", color=FAINT)
    axes.set_axisbelow(True)
