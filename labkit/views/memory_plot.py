"""Memory against steps or time: the whole tree, each worker, each device."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from labkit.model.trace import Sample, Trace
from labkit.model.units import MB, format_size
from labkit.views.labels import LineEnd, label_lines
from labkit.views.style import FONT_SIZE, INK, MUTED, line_styles, style_axes

Points = list[tuple[float, float]]
Panel = Callable[[Axes, Sequence[Trace], bool], None]

_DEVICE_LOOKS: dict[str, dict[str, Any]] = {
    "allocated": {},
    "reserved": {"linewidth": 1.2, "alpha": 0.6},
    "driver": {"linewidth": 1.2, "alpha": 0.6, "linestyle": ":"},
}
_AXIS_NAMES = {"batch": "batches", "second": "seconds"}


def memory_panels(traces: Sequence[Trace]) -> list[Panel]:
    panels: list[Panel] = [_draw_tree]
    if any(trace.worker_peak for trace in traces):
        panels.append(_draw_workers)
    if any(sample.devices for trace in traces for sample in trace.samples):
        panels.insert(0, _draw_devices)
    return panels


def has_common_steps(traces: Sequence[Trace]) -> bool:
    # A run that is still setting up, or hung before its first step, has no say.
    counted = [trace for trace in traces if trace.steps or trace.outcome == "finished"]
    return bool(counted) and all(trace.steps for trace in counted)


def name_x_axis(axes: Axes, traces: Sequence[Trace], by_steps: bool) -> None:
    units = {trace.unit for trace in traces if trace.steps} if by_steps else {"second"}
    unit = units.pop() if len(units) == 1 else "step"
    axes.set_xlabel(_AXIS_NAMES.get(unit, f"{unit}s"), fontsize=FONT_SIZE, color=INK)
    if by_steps:
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def _draw_tree(axes: Axes, traces: Sequence[Trace], by_steps: bool) -> None:
    style_axes(axes, "Memory of the whole process tree", "MB")
    ends = []
    for trace, style in zip(traces, line_styles([trace.label for trace in traces]), strict=True):
        points = [(x, sample.memory / MB) for x, sample in _placed_samples(trace, by_steps)]
        ends += _draw_line(axes, points, trace.label, style)
        if points and trace.outcome not in ("running", "finished", "ended"):
            axes.plot(*points[-1], "X", color=style["color"], markersize=12, markeredgecolor="white")
    highest = max((trace.peak for trace in traces), default=0)
    # A budget far above the curves would flatten them.
    budgets = {trace.budget for trace in traces if trace.budget and trace.budget < 1.5 * highest}
    for budget in budgets:
        axes.axhline(budget / MB, color=MUTED, linewidth=1.2, linestyle=(0, (4, 3)))
        axes.annotate(
            f"budget {format_size(budget)}",
            (0.01, budget / MB),
            xycoords=("axes fraction", "data"),
            xytext=(0, 4),
            textcoords="offset points",
            color=MUTED,
            fontsize=FONT_SIZE - 1,
        )
    _finish(axes, ends, max([highest, *budgets]) / MB)


def _draw_workers(axes: Axes, traces: Sequence[Trace], by_steps: bool) -> None:
    style_axes(axes, "Private memory of each worker", "MB")
    ends = []
    for trace, style in zip(traces, line_styles([trace.label for trace in traces]), strict=True):
        lines: dict[int, Points] = defaultdict(list)
        most_at_once = 0
        for x, sample in _placed_samples(trace, by_steps):
            most_at_once = max(most_at_once, len(sample.workers))
            for worker in sample.workers:
                if worker.memory.private is not None:
                    lines[worker.pid].append((x, worker.memory.private / MB))
        # One plot call for all of them, since workers may come and go by the thousand.
        gap = (float("nan"), float("nan"))
        latest_last = sorted(lines.values(), key=lambda points: points[-1])
        joined = [point for points in latest_last for point in (gap, *points)]
        count = "1 worker" if most_at_once == 1 else f"each of {most_at_once} workers"
        ends += _draw_line(
            axes, joined, trace.label if len(traces) > 1 else count, style | {"linewidth": 1.6}
        )
    _finish(axes, ends, max(trace.worker_peak or 0 for trace in traces) / MB)


def _draw_devices(axes: Axes, traces: Sequence[Trace], by_steps: bool) -> None:
    style_axes(axes, "Device memory", "MB")
    ends, highest = [], 0.0
    for trace, style in zip(traces, line_styles([trace.label for trace in traces]), strict=True):
        lines: dict[tuple[str, str], Points] = defaultdict(list)
        for x, sample in _placed_samples(trace, by_steps):
            for device in sample.devices:
                lines[device.name, "allocated"].append((x, device.allocated / MB))
                lines[device.name, "reserved"].append((x, device.reserved / MB))
                if device.driver is not None:
                    lines[device.name, "driver"].append((x, device.driver / MB))
                highest = max(highest, device.reserved / MB, (device.driver or 0) / MB)
        for (name, figure), points in lines.items():
            is_alone = len({name for name, _ in lines}) == 1
            owner = name if len(traces) == 1 else trace.label if is_alone else f"{trace.label}, {name}"
            ends += _draw_line(axes, points, f"{owner}, {figure}", style | _DEVICE_LOOKS[figure])
    _finish(axes, ends, highest)


def _placed_samples(trace: Trace, by_steps: bool) -> list[tuple[float, Sample]]:
    if not by_steps:
        return [(sample.seconds, sample) for sample in trace.samples]
    if not trace.steps:
        return [(0, sample) for sample in trace.samples[-1:]]
    placed = [
        (step, max(samples, key=lambda sample: (sample.memory, sample.device_memory)))
        for step, samples in itertools.groupby(trace.loop_samples, trace.position)
    ]
    # After the last step, workers leave and variables are freed. That drop is no step of the loop.
    if len(placed) > 2 and trace.outcome == "finished":
        (_, before), (_, last) = placed[-2:]
        is_lower = last.memory < before.memory * 0.98 or last.device_memory < before.device_memory * 0.98
        if is_lower or len(last.workers) < len(before.workers):
            placed.pop()
    return placed


def _draw_line(axes: Axes, points: Points, label: str, style: dict[str, Any]) -> list[LineEnd]:
    if not points:
        return []
    look: dict[str, Any] = {"linewidth": 2.6, "marker": "o" if len(points) == 1 else "", **style}
    axes.plot(*zip(*points, strict=True), **look)
    return [LineEnd(label, *points[-1], look)] if label else []


def _finish(axes: Axes, ends: list[LineEnd], highest: float) -> None:
    axes.set_ylim(0, max(highest, 10) * 1.15)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    label_lines(axes, ends)
