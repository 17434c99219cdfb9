"""Lay panels out and render them as a PNG."""

import dataclasses
import io
from collections.abc import Sequence

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from labkit.model.trace import Trace
from labkit.views.document import printable
from labkit.views.memory_plot import Panel, has_common_steps, memory_panels, name_x_axis
from labkit.views.progress_plot import draw_activity, draw_progress
from labkit.views.style import EARLIER, MUTED, WIDTH_PIXELS

# In inches. A fixed layout is several times faster than a solved one, and does not jump about.
_WIDTH, _LEFT, _RIGHT = 10.0, 0.95, 3.0
_TOP, _GAP, _BOTTOM = 0.45, 0.6, 0.65


class Plotter:
    """Draws on one figure again and again. pyplot, and so the user's own figures, are not touched."""

    def __init__(self, view: str = "auto", fades_earlier: bool = False) -> None:
        self._fades_earlier = fades_earlier
        self._view = view
        self._figure = Figure(facecolor="white")
        FigureCanvasAgg(self._figure)

    def draw(self, traces: Sequence[Trace]) -> Figure:
        traces = [dataclasses.replace(trace, label=printable(trace.label)) for trace in traces]
        if self._fades_earlier:
            traces = [
                *(dataclasses.replace(trace, label=EARLIER + trace.label) for trace in traces[:-1]),
                *traces[-1:],
            ]
        is_hang = self._view == "auto" and any(trace.hang for trace in traces)
        by_steps = False
        if self._view == "progress" or is_hang:
            panels: list[Panel] = [draw_progress, draw_activity]
        else:
            panels = memory_panels(traces)
            by_steps = self._view != "time" and has_common_steps(traces)
        least = (0.65 if self._fades_earlier else 0.4) * len(traces)  # room for every label
        heights = [max(2.7 if len(panels) == 1 else 2.1, least)] + [max(1.6, least)] * (len(panels) - 1)
        total = _TOP + sum(heights) + _GAP * (len(panels) - 1) + _BOTTOM
        self._figure.clear()
        self._figure.set_size_inches(_WIDTH, total)
        top, axes = total - _TOP, None
        for panel, height in zip(panels, heights, strict=True):
            if axes is not None:
                axes.tick_params(labelbottom=False)
            box = (_LEFT / _WIDTH, (top - height) / total, 1 - (_LEFT + _RIGHT) / _WIDTH, height / total)
            axes = self._figure.add_axes(box, sharex=axes)
            panel(axes, traces, by_steps)
            top -= height + _GAP
        assert axes is not None
        if any(trace.is_replayed for trace in traces):
            self._figure.text(
                0.99, 0.98, "RECORDING", ha="right", va="top", size=14, weight="bold", color=MUTED
            )
        end = max((trace.steps if by_steps else trace.seconds for trace in traces), default=0)
        axes.set_xlim(0, max(end, 1) * 1.02)
        name_x_axis(axes, traces, by_steps)
        return self._figure

    def png(self, traces: Sequence[Trace], final: bool = True) -> bytes:
        buffer = io.BytesIO()
        dpi, compression = (120, 6) if final else (WIDTH_PIXELS / _WIDTH, 1)
        self.draw(traces).savefig(
            buffer,
            format="png",
            dpi=dpi,
            facecolor="white",
            bbox_inches=self._figure.bbox_inches,
            pil_kwargs={"compress_level": compression},
        )
        return buffer.getvalue()
