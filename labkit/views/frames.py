"""Traces as pandas DataFrames. Sizes are in MB (10^6 bytes)."""

from collections.abc import Sequence
from typing import Any

import pandas

from labkit.trace import Trace
from labkit.units import MB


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
        rows.append(row)
    return pandas.DataFrame(rows, columns=None if rows else ["seconds", "step", "memory_mb", "workers"])


def process_frame(trace: Trace) -> pandas.DataFrame:
    figures = ("rss", "pss", "uss", "private")
    rows = [
        (
            sample.seconds,
            trace.position(sample) if trace.steps else 0,
            process.pid,
            "main" if index == 0 else "child" if process.worker is None else f"worker {process.worker}",
            process.activity,
            *(_megabytes(getattr(process.memory, figure)) for figure in figures),
        )
        for sample in trace.samples
        for index, process in enumerate(sample.processes)
    ]
    columns = ["seconds", "step", "pid", "process", "activity", *(f"{figure}_mb" for figure in figures)]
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


def _megabytes(size: int | None) -> float:
    return float("nan") if size is None else size / MB
