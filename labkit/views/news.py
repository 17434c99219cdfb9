"""Follow a running job's findings as they come and go."""

import dataclasses
import time

from labkit.diagnosis.diagnose import diagnose
from labkit.diagnosis.headline import headline
from labkit.report import Finding, Report
from labkit.trace import Trace
from labkit.views.document import to_text
from labkit.views.findings import describe_finding
from labkit.views.hangs import describe_stacks

_DUTY = 0.03


class News:
    def __init__(self) -> None:
        self._report = Report()
        self._due_at = 0.0
        self._announced: dict[object, Finding] = {}

    def report(self, trace: Trace) -> Report:
        """A diagnosis that is as recent as is cheap."""
        if time.monotonic() >= self._due_at or trace.label != self._report.label:
            before = time.thread_time()
            self._report = diagnose(trace)
            self._due_at = time.monotonic() + max(0.5, (time.thread_time() - before) / _DUTY)
        return dataclasses.replace(self._report, summary=headline(trace))

    def changes(self, trace: Trace) -> list[str]:
        """A message for each finding that has appeared or been withdrawn since the last call."""
        report = self.report(trace)
        current = {(finding.cause, finding.holder): finding for finding in report.findings}
        messages = []
        for key, finding in current.items():
            if key not in self._announced:
                # A hang may never get a final report, so all of it is told now.
                is_hang = report.hang and finding is report.findings[0]
                stacks = describe_stacks(report.hang) if report.hang and is_hang else []
                messages.append(to_text([describe_finding(finding, stacks, brief=not is_hang)]))
        for key, finding in self._announced.items():
            if key not in current:
                about = f"`{finding.holder}`" if finding.holder else finding.cause
                messages.append(f"Withdrawn: {about}. It has levelled off, been released or moved on.")
        self._announced = dict(current.items())
        return [f"labkit: {message}" for message in messages]
