"""One fault gives one finding, in however many holders, processes and ranks it shows."""

import dataclasses

from labkit.model.report import Finding


def merged(findings: list[Finding], adding: bool) -> list[Finding]:
    """One line that fills several holders is one fault, as is the same fault in several processes."""
    faults: dict[object, Finding] = {}
    for finding in sorted(findings, key=lambda finding: -finding.bytes):
        fault = finding.cause, (finding.file, finding.line) if finding.line else finding.holder
        first = faults.setdefault(fault, finding)
        faults[fault] = dataclasses.replace(first, ranks=tuple(sorted({*first.ranks, *finding.ranks})))
        if adding and first is not finding:
            faults[fault] = dataclasses.replace(
                first,
                bytes=first.bytes + finding.bytes,
                evidence=first.evidence.partition(" The same line")[0]
                + " The same line fills other holders too.",
            )
    return list(faults.values())


def sharing_a_host(finding: Finding) -> Finding:
    """Each rank has a device of its own, but they all fill the host's memory."""
    forecast, count = finding.forecast, len(finding.ranks)
    if count < 2 or not forecast or not forecast.seconds or forecast.resource not in ("host", "cgroup"):
        return finding
    if finding.cause.startswith("worker-"):  # those count every worker already
        return finding
    steps = forecast.steps and forecast.steps // count
    sooner = dataclasses.replace(forecast, seconds=round(forecast.seconds / count, 1), steps=steps)
    return dataclasses.replace(finding, forecast=sooner)
