"""Run every detector over a trace, so that one fault gives one finding."""

import dataclasses
import itertools

from labkit.diagnosis import coverage
from labkit.diagnosis.allocator import cache_notes
from labkit.diagnosis.breakdown import breakdown
from labkit.diagnosis.causes import (
    accumulated_hooks,
    accumulated_objects,
    accumulated_tensors,
    frameworks,
    hangs,
    leaked_workers,
    native_memory,
    pinned_storage,
    reference_cycle,
    retained_graph,
    shared_memory_handles,
    worker_cache,
    worker_copy_on_write,
)
from labkit.diagnosis.forecast import memory_forecast, together
from labkit.diagnosis.headline import headline
from labkit.diagnosis.leaks import LEAST_GROWTH, Leak, by_process, find_leaks
from labkit.diagnosis.merging import merged, sharing_a_host
from labkit.diagnosis.ranks import standstill_notes
from labkit.diagnosis.series import find_rise
from labkit.model.report import Finding, Forecast, Report
from labkit.model.trace import Trace

_LOADING_SECONDS = 30  # until the first step, growth is taken for loading data this long


def diagnose(trace: Trace, is_live: bool = False) -> Report:
    """`is_live` is for news of a running job, which should not speak too early."""
    is_running = trace.outcome == "running"
    is_loading = is_live and not trace.steps and trace.seconds < _LOADING_SECONDS
    findings = (
        [] if not trace.samples or (is_loading and not trace.watched_from_outside) else memory_findings(trace)
    )
    has_leak = bool(findings)
    if trace.hang:
        findings.insert(0, hangs.detect(trace.hang))
    return Report(
        findings=tuple(dataclasses.replace(finding, provisional=is_running) for finding in findings),
        label=trace.label,
        outcome=trace.outcome,
        summary=headline(trace),
        breakdown=breakdown(trace) if trace.ran_out and not has_leak else (),
        forecast=_overall_forecast(trace) if trace.watched_from_outside else None,
        hang=trace.hang,
        error=trace.error,
        notes=(*trace.notes, *cache_notes(trace), *standstill_notes(trace)),
        started=trace.started,
        last_place=trace.last_place,
        is_measured=coverage.is_measured(trace),
        checked=coverage.checked(trace),
        not_checked=coverage.not_checked(trace),
    )


def memory_findings(trace: Trace, least_growth: int = LEAST_GROWTH) -> list[Finding]:
    found = [worker_copy_on_write.detect(trace), leaked_workers.detect(trace)]
    for censuses in by_process(trace):
        leaks = accumulated_hooks.absorb_their_output(list(find_leaks(trace, censuses, least_growth)))
        own = [_explain(trace, leak) for leak in leaks]
        own += filter(None, [reference_cycle.detect(trace, censuses)])
        native = native_memory.detect(trace, censuses)
        ranks = tuple({census.rank for census in censuses if census.rank is not None})
        # A leak drags fragmentation along, often several times its own size.
        own = merged(own, adding=True) or ([native] if native else [])
        found += [dataclasses.replace(finding, ranks=ranks) for finding in own]
    findings = merged(list(filter(None, found)), adding=False)
    if not any(finding.cause == "worker-cache" for finding in findings):
        findings += filter(None, [worker_cache.detect_unnamed(trace)])
    return sorted(together(list(map(sharing_a_host, findings))), key=lambda finding: -finding.bytes)


def _explain(trace: Trace, leak: Leak) -> Finding:
    """The most particular cause that fits."""
    return (
        worker_cache.explain(trace, leak)
        or frameworks.explain(trace, leak)
        or accumulated_hooks.explain(trace, leak)
        or retained_graph.explain(trace, leak)
        or shared_memory_handles.explain(trace, leak)
        or pinned_storage.explain(trace, leak)
        or accumulated_tensors.explain(trace, leak)
        or accumulated_objects.explain(trace, leak)
    )


def _overall_forecast(trace: Trace) -> Forecast | None:
    floors = list(itertools.accumulate((sample.memory for sample in reversed(trace.samples)), min))[::-1]
    rise = find_rise(trace, trace.samples, [floor - floors[0] + 1 for floor in floors], LEAST_GROWTH)
    return memory_forecast(trace, rise, rise.amount) if rise and rise.is_leak else None
