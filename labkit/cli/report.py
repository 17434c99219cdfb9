"""Show saved runs or JSON reports again. Several runs get a table too."""

import argparse
import sys

from labkit.cli.outputs import add_report_arguments, check_outputs
from labkit.diagnosis.diagnose import diagnose
from labkit.errors import LabkitError
from labkit.runfile import load_saved, save_report, write_atomically
from labkit.trace import Trace
from labkit.views.document import Block, Paragraph, to_text
from labkit.views.findings import describe_report
from labkit.views.page import report_page
from labkit.views.summary import summarize

_UNFINISHED = "This file has no ending: the job is still running, or labkit was killed along with it."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE")
    add_report_arguments(parser)


def execute(options: argparse.Namespace) -> int:
    if len(options.files) > 1 and (options.json or options.html):
        raise LabkitError("--json and --html take one run at a time.")
    check_outputs(options, options.files)
    saved = [load_saved(path) for path in options.files]
    traces = [item for item in saved if isinstance(item, Trace)]
    sections: list[list[Block]] = [summarize(traces)[:1]] if len(traces) > 1 else []
    for item in saved:
        trace, report = (item, diagnose(item)) if isinstance(item, Trace) else (None, item)
        blocks = summarize([trace]) if trace else describe_report(report)
        sections.append([*blocks, Paragraph(_UNFINISHED)] if report.outcome == "running" else blocks)
        if options.json:
            save_report(report, options.json)
        if options.html:
            write_atomically(options.html, report_page(report, trace))
    print("\n\n".join(to_text(blocks, sys.stdout) for blocks in sections))
    return 0
