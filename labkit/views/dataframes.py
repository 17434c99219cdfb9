"""Traces and reports as pandas DataFrames. Sizes are in MB (10^6 bytes)."""

from collections.abc import Sequence
from typing import Any

import pandas

from labkit.model.holdings import Holder
from labkit.model.report import Finding
from labkit.model.trace import Trace
from labkit.model.units import MB


def sample_frame(trace: Trace) -> pandas.DataFrame:
    rows = []
    for sample in trace.samples:
        row: dict[str, Any] = {
            "seconds": sample.seconds,
            "step": trace.position(sample) if trace.steps else 0,
            "memory_mb": sample.memory / MB,
            "workers": len(sample.workers),
        }
        for worker in sample.workers:
            row[f"worker_{worker.worker}_private_mb"] = _megabytes(worker.memory.private)
        for device in sample.devices:
            row[f"{device.name}_allocated_mb"] = device.allocated / MB
            row[f"{device.name}_reserved_mb"] = device.reserved / MB
            row[f"{device.name}_driver_mb"] = _megabytes(device.driver)
        rows.append(row)
    return pandas.DataFrame(rows, columns=None if rows else ["seconds", "step", "memory_mb", "workers"])


def process_frame(trace: Trace) -> pandas.DataFrame:
    measures = ("rss", "pss", "uss", "private")
    rows = [
        (
            sample.seconds,
            trace.position(sample) if trace.steps else 0,
            process.pid,
            "main" if index == 0 else "child" if process.worker is None else f"worker {process.worker}",
            process.activity,
            *(_megabytes(getattr(process.memory, measure)) for measure in measures),
        )
        for sample in trace.samples
        for index, process in enumerate(sample.processes)
    ]
    columns = ["seconds", "step", "pid", "process", "activity", *(f"{measure}_mb" for measure in measures)]
    return pandas.DataFrame(rows, columns=columns)


def comparison_frame(traces: Sequence[Trace]) -> pandas.DataFrame:
    rows = [
        {
            "outcome": trace.outcome,
            "steps": trace.steps,
            "seconds": trace.seconds,
            "peak_mb": trace.peak / MB,
            "growth_mb": trace.growth / MB,
            "worker_peak_mb": _megabytes(trace.worker_peak),
            "device_growth_mb": _megabytes(trace.device_growth),
        }
        for trace in traces
    ]
    return pandas.DataFrame(rows, index=pandas.Index([trace.label for trace in traces], name="run"))


def finding_frame(findings: Sequence[Finding]) -> pandas.DataFrame:
    rows = [
        (
            f.cause,
            f.holder,
            f.file,
            f.line,
            f.bytes / MB,
            _megabytes(f.held),
            _megabytes(f.bytes_per_step),
            f.unit,
            f.fix,
        )
        for f in findings
    ]
    columns = ["cause", "holder", "file", "line", "growth_mb", "held_mb", "mb_per_step", "step", "fix"]
    return pandas.DataFrame(rows, columns=columns)


def holder_frame(holders: Sequence[Holder]) -> pandas.DataFrame:
    rows = [
        (
            h.name,
            h.function,
            h.count,
            *(size / MB for size in (h.tensors, h.pinned, h.graph, h.on_device)),
            h.release,
        )
        for h in holders
    ]
    columns = ["name", "function", "count", "tensors_mb", "pinned_mb", "graph_mb", "device_mb", "release"]
    return pandas.DataFrame(rows, columns=columns).set_index("name")


def _megabytes(size: float | None) -> float:
    return float("nan") if size is None else size / MB
