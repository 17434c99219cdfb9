"""The widgets of `labkit.explore`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from labkit.model.report import Report
from labkit.model.trace import Trace
from labkit.views.document import Block, Code, Paragraph, to_html
from labkit.views.notebook import RedrawPacer, threads_can_draw, widget_output
from labkit.views.style import WIDTH_PIXELS

STAND_IN = "A panel with knobs, Start and Stop. Run this cell in JupyterLab to use it."


@dataclass(frozen=True)
class Knob:
    values: list[Any]
    default: Any


class Panel:
    def __init__(
        self,
        knobs: dict[str, Knob],
        view: str,
        start: Callable[[dict[str, Any]], None],
        stop: Callable[[], None],
    ) -> None:
        import ipywidgets

        self._pacer = RedrawPacer(view, fades_earlier=True)
        sliders = {
            name: ipywidgets.SelectionSlider(
                options=[(str(value), index) for index, value in enumerate(knob.values)],
                value=next(
                    (index for index, value in enumerate(knob.values) if str(value) == str(knob.default)), 0
                ),
                description=name,
                style={"description_width": "9em"},
                layout={"width": "30em"},
            )
            for name, knob in knobs.items()
        }
        self._start = ipywidgets.Button(description="Start", icon="play", button_style="primary")
        self._stop = ipywidgets.Button(description="Stop", icon="stop", disabled=True)
        self._start.on_click(
            lambda _: start({name: knobs[name].values[s.value] for name, s in sliders.items()})
        )
        self._stop.on_click(lambda _: stop())
        layout = {"width": f"{WIDTH_PIXELS}px", "max_width": "100%", "display": "none"}
        self._image = ipywidgets.Image(format="png", layout=layout)
        self._caption = ipywidgets.HTML(to_html([Paragraph("Set the knobs, predict, and press Start.")]))
        how_to_stop = (
            self._stop if threads_can_draw() else ipywidgets.Label("To stop a run, interrupt the kernel.")
        )
        buttons = ipywidgets.HBox([self._start, how_to_stop])
        self._box = ipywidgets.VBox([*sliders.values(), buttons, self._image, self._caption])
        self._box.add_class("labkit-live")

    def show(self) -> None:
        from IPython.display import display

        display(widget_output(self._box, STAND_IN), raw=True)

    def begin(self) -> None:
        self._start.disabled, self._stop.disabled = True, False

    def is_due(self) -> bool:
        return self._pacer.is_due()

    def update(self, traces: Sequence[Trace], latest: Report) -> None:
        self._draw(*self._pacer.render(traces, latest))

    def finish(self, traces: Sequence[Trace], summary: Sequence[Block]) -> None:
        self._draw(self._pacer.plotter.png(traces), to_html(summary))

    def fail(self, error: Exception) -> None:
        self._caption.value = to_html([Code(f"{type(error).__name__}: {error}")])

    def rest(self) -> None:
        self._start.disabled, self._stop.disabled = False, True

    def _draw(self, png: bytes, caption: str) -> None:
        self._image.value, self._caption.value, self._image.layout.display = png, caption, None
