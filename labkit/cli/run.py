"""Run a script as python would, and say on standard error why it grows or hangs."""

import argparse
import contextlib
import os

from labkit.cli.outputs import add_output_arguments, autosaves, check_outputs
from labkit.diagnosis.diagnose import diagnose
from labkit.model.errors import LabkitError
from labkit.model.units import check_seconds, parse_size
from labkit.recording.recorder import Recorder, Settings
from labkit.recording.script_process import ScriptProcess
from labkit.views.document import Paragraph
from labkit.views.news import News, say
from labkit.views.summary import summarize

_HAS_FINDINGS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "labkit run [OPTIONS] (SCRIPT | -m MODULE) [ARGS...]"
    add_output_arguments(parser)
    parser.add_argument(
        "--hang-after",
        type=float,
        default=60,
        metavar="SECONDS",
        help="how long a worker may deliver nothing before it is reported (default: 60)",
    )
    parser.add_argument(
        "--stop-on-hang", action="store_true", help="end a hung job; by default it is left to wait"
    )
    parser.add_argument(
        "--max-memory", metavar="SIZE", help="end the job when its processes pass SIZE, such as 8GB"
    )
    parser.add_argument(
        "--strict", action="store_true", help=f"exit with {_HAS_FINDINGS} if there is a finding"
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def execute(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    _check_command(command, options.is_module)
    check_seconds("--hang-after", options.hang_after)
    check_outputs(options, command[:1])
    budget = None if options.max_memory is None else parse_size(options.max_memory)
    settings = Settings(
        label=os.path.basename(command[0].rstrip("/")),
        max_memory=budget,
        max_device_memory=budget,
        hang_after=options.hang_after,
        stop_on_hang=options.stop_on_hang,
    )
    with (
        contextlib.closing(Recorder(settings)) as recorder,
        ScriptProcess(["-m", *command] if options.is_module else command, recorder) as job,
    ):
        files, news = autosaves(options, recorder), News()
        while job.advance(0.25):
            with recorder.faults_as_notes("report"):
                news.tell(recorder.trace())
            for file in files:
                file.save_if_due()
        for file in files:
            file.save(job.trace())
        try:
            say(summarize([job.trace()]))
        except Exception as error:  # it must not cost the job its exit code
            say([Paragraph(f"labkit failed to report ({type(error).__name__}: {error}).")])
    return job.exit_code or (_HAS_FINDINGS if options.strict and diagnose(job.trace()).findings else 0)


def _check_command(command: list[str], is_module: bool) -> None:
    if not command:
        raise LabkitError("Name the script to run, as in: labkit run train.py")
    if not is_module and command[0] != "-" and not os.path.exists(command[0]):
        hint = (
            "Leave `python` out."
            if command[0].startswith("python")
            else "Check the path, or use -m for a module."
        )
        raise LabkitError(f"There is no script {command[0]}. {hint}")
    if command[0].endswith(".ipynb"):
        raise LabkitError(f"{command[0]} is a notebook. Put %%monitor on its training cell.")
