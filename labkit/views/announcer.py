"""Follow a running job's findings as they come and go."""

import contextlib
import sys
from collections.abc import Sequence

from labkit.model.report import Report
from labkit.model.trace import Trace
from labkit.views.document import Block, Paragraph, to_text
from labkit.views.findings import describe_finding
from labkit.views.hangs import describe_stacks

_WITHDRAW_AFTER = 3.0


class Announcer:
    def __init__(self) -> None:
        self._notes_told = 0
        self._announced: dict[tuple[str, str | None], float] = {}

    def tell(self, trace: Trace, report: Report) -> None:
        """Write each finding that has appeared or been withdrawn since the last call to standard error."""
        for note in trace.notes[self._notes_told :]:  # a full disk should not wait for the job's end
            say([Paragraph(note)])
        self._notes_told = len(trace.notes)
        current = {(finding.cause, finding.holder): finding for finding in report.findings}
        for key, finding in current.items():
            if key not in self._announced:
                # A hang may never get a final report, so all of it is told now.
                stacks = describe_stacks(report.hang) if report.hang and finding.is_hang else []
                say([describe_finding(finding, stacks, brief=not finding.is_hang)])
        self._announced |= dict.fromkeys(current, trace.seconds)
        for (cause, holder), seen_at in list(self._announced.items()):
            # What is released as the job ends is still a finding, so wait and see.
            if trace.seconds - seen_at > _WITHDRAW_AFTER:
                del self._announced[cause, holder]
                about = f"`{holder}`" if holder else cause
                say([Paragraph(f"Withdrawn: {about}. It has levelled off, been released or moved on.")])


def say(blocks: Sequence[Block]) -> None:
    with contextlib.suppress(OSError, ValueError):  # nobody reads it any more
        if sys.stderr:
            print(f"labkit: {to_text(blocks, sys.stderr)}", file=sys.stderr, flush=True)
