"""One report for a job on several nodes, each of which saved its own run."""

import dataclasses
from collections.abc import Sequence

from labkit.diagnosis.allocator import cache_notes
from labkit.diagnosis.diagnose import diagnose
from labkit.diagnosis.headline import headline
from labkit.diagnosis.ranks import judge
from labkit.diagnosis.standstills import finding_for
from labkit.model.report import Finding, Report
from labkit.model.trace import Hang, Trace
from labkit.model.units import name_ranks, plural

_OUTCOMES = {"error": 1, "running": 2, "finished": 3}  # any other comes before these


def are_nodes_of_one_job(traces: Sequence[Trace]) -> bool:
    ranks = [rank for trace in traces for rank in trace.ranks]
    is_split = all(trace.ranks for trace in traces) and len(ranks) == len(set(ranks))
    return len(traces) > 1 and is_split and len({trace.world_size for trace in traces}) == 1


def diagnose_nodes(traces: Sequence[Trace]) -> Report:
    reports = [diagnose(trace) for trace in traces]
    leaks = [finding for report in reports for finding in report.findings if not finding.is_hang]
    missing = set(range(traces[0].world_size or 0)).difference(*(trace.ranks for trace in traces))
    running = [trace for trace in traces if trace.outcome == "running"]
    standstill = _joined([trace.standstill for trace in traces if trace.standstill])
    hang = judge(
        standstill,
        _joined([trace.hang for trace in traces if trace.hang and _is_in_a_child(trace.hang, trace)]),
        is_whole_job=not missing and all(trace.standstill for trace in running),
    )
    found = finding_for(Trace(hang=hang, standstill=standstill))
    of_hang = [dataclasses.replace(found, provisional=bool(running))] if found else []
    # The node that failed first says most, and the others' errors follow from it.
    worst = min(reports, key=lambda report: (not report.breakdown, _OUTCOMES.get(report.outcome, 0)))
    notes = [note for trace in traces for note in (*trace.notes, *cache_notes(trace))]
    notes += [f"No file was given for {name_ranks(missing)}."] if missing else []
    return dataclasses.replace(
        worst,
        findings=(*of_hang, *_one_for_each_fault(leaks)),
        summary=f"One job, from {plural(len(traces), 'file')}. "
        + " ".join(headline(named_by_ranks(trace)) for trace in traces),
        hang=hang,
        is_measured=all(report.is_measured for report in reports),
        not_checked=tuple(dict.fromkeys(part for report in reports for part in report.not_checked)),
        notes=tuple(dict.fromkeys(notes)),
    )


def named_by_ranks(trace: Trace) -> Trace:
    return dataclasses.replace(trace, label=name_ranks(trace.ranks).capitalize())


def _one_for_each_fault(findings: list[Finding]) -> list[Finding]:
    faults: dict[object, Finding] = {}
    for finding in sorted(findings, key=lambda finding: -finding.bytes):
        fault = finding.cause, (finding.file, finding.line) if finding.line else finding.holder
        first = faults.get(fault, finding)
        faults[fault] = dataclasses.replace(first, ranks=tuple(sorted({*first.ranks, *finding.ranks})))
    return list(faults.values())


def _is_in_a_child(hang: Hang, trace: Trace) -> bool:
    return not trace.standstill or hang.stuck[0] not in trace.standstill.stuck


def _joined(parts: Sequence[Hang]) -> Hang | None:
    stuck = tuple(process for part in parts for process in part.stuck)
    return Hang(max(part.waited for part in parts), stuck) if parts else None
