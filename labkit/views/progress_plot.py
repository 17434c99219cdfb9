"""Progress, and what each worker is doing, against time: the picture of a hang."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from labkit.model.trace import Activity, Trace
from labkit.views.labels import LineEnd, label_lines
from labkit.views.style import BROKEN, FONT_SIZE, MUTED, line_styles, style_axes

_LOOKS: dict[Activity, tuple[str, str]] = {
    "running": ("working", "#009E73"),
    "idle": ("idle", "#CFCFCF"),
    "lock": ("waiting on a lock", BROKEN),
    "sleeping": ("sleeping", "#F0E442"),
    "reading": ("waiting for input", "#56B4E9"),
    "disk": ("waiting for input", "#56B4E9"),
    "stopped": ("stopped", "#333333"),
}


def draw_progress(axes: Axes, traces: Sequence[Trace], _by_steps: bool) -> None:
    units = {trace.unit for trace in traces if trace.steps}
    style_axes(axes, "Progress", "batches" if units <= {"batch"} else "steps")
    ends = []
    for trace, style in zip(traces, line_styles([trace.label for trace in traces]), strict=True):
        steps = [trace.position(sample) if trace.steps else 0 for sample in trace.samples]
        axes.plot([sample.seconds for sample in trace.samples], steps, linewidth=2.6, **style)
        if trace.outcome != "running":
            mark, size = ("o", 9) if trace.outcome == "finished" else ("X", 12)
            axes.plot(trace.seconds, trace.steps, mark, color=style["color"], markersize=size, clip_on=False)
        state = f"stuck after {trace.steps:,}" if trace.hang else ""
        text = "\n".join(filter(None, (trace.label, state)))
        ends.append(LineEnd(text, trace.seconds, trace.steps, style))
    highest = max([1, *(trace.steps for trace in traces)])
    axes.set_ylim(-0.03 * highest, 1.12 * highest)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    label_lines(axes, ends)


def draw_activity(axes: Axes, traces: Sequence[Trace], _by_steps: bool) -> None:
    style_axes(axes, "What each worker is doing")
    axes.grid(visible=False)
    rows = [(trace, worker, spans) for trace in traces for worker, spans in sorted(_spans(trace).items())]
    seen = set()
    for row, (_, _, spans) in enumerate(rows):
        for activity, stretches in spans.items():
            axes.broken_barh(stretches, (row - 0.38, 0.76), color=_LOOKS[activity][1], linewidth=0)
            seen.add(_LOOKS[activity])
    names = [f"worker {worker}" for _, worker, _ in rows]
    every = len(rows) // 10 + 1
    axes.set_yticks(range(0, len(rows), every), names[::every])
    axes.set_ylim(max(len(rows), 1) - 0.5, -0.5)
    key = [
        Patch(color=colour, label=text)
        for text, colour in dict(_LOOKS.values()).items()
        if (text, colour) in seen
    ]
    if len(traces) == 1:
        axes.legend(
            handles=key, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=FONT_SIZE
        )
        return
    # The margin is needed for the names of the runs.
    tight = {"frameon": False, "handlelength": 1, "columnspacing": 1, "borderpad": 0, "borderaxespad": 0.3}
    axes.legend(
        handles=key, loc="lower left", bbox_to_anchor=(0.47, 1), ncols=4, fontsize=FONT_SIZE - 1, **tight
    )
    for trace, style in zip(traces, line_styles([trace.label for trace in traces]), strict=True):
        if own := [row for row, (owner, _, _) in enumerate(rows) if owner is trace]:
            axes.axhline(own[-1] + 0.5, color=MUTED, linewidth=0.8)
            look = {"color": style["color"], "fontsize": FONT_SIZE, "va": "center", "parse_math": False}
            axes.text(
                1.025, sum(own) / len(own), trace.label[:27], transform=axes.get_yaxis_transform(), **look
            )


def _spans(trace: Trace) -> dict[int, dict[Activity, list[tuple[float, float]]]]:
    """For each worker and activity, when it began and how long it lasted."""
    spans: dict[int, dict[Activity, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for sample, following in itertools.pairwise(trace.samples):
        for process in sample.workers:
            if process.worker is not None and process.activity in _LOOKS:
                stretches = spans[process.worker][process.activity]
                start = sample.seconds
                if stretches and abs(sum(stretches[-1]) - start) < 1e-6:
                    start = stretches.pop()[0]
                stretches.append((start, following.seconds - start))
    return spans
