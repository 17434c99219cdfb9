"""How the dataclasses in `labkit.model` display themselves."""

from typing import TYPE_CHECKING

from labkit.api.reports import summary_of
from labkit.model.report import Finding, Report
from labkit.model.trace import Trace
from labkit.views.document import Block, to_text
from labkit.views.findings import describe_finding, describe_report
from labkit.views.notebook import show_blocks, show_runs

if TYPE_CHECKING:
    import pandas


def as_text(result: Finding | Report) -> str:
    return to_text(_blocks(result))


def show(result: Finding | Report) -> None:
    show_blocks(_blocks(result))


def show_trace(trace: Trace) -> None:
    show_runs([trace], summary_of([trace]))


def trace_table(trace: Trace, per_process: bool) -> "pandas.DataFrame":
    from labkit.views.dataframes import process_frame, sample_frame

    return process_frame(trace) if per_process else sample_frame(trace)


def finding_table(report: Report) -> "pandas.DataFrame":
    from labkit.views.dataframes import finding_frame

    return finding_frame(report.findings)


def _blocks(result: Finding | Report) -> list[Block]:
    return describe_report(result) if isinstance(result, Report) else [describe_finding(result)]
