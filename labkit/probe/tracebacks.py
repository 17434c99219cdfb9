"""What an exception says about how a job ended, with labkit's own frames left out."""

import re
import traceback
from types import FrameType

from ..model.frame import innermost_own
from ..model.trace import Outcome
from .messages import EndNotice
from .refusals import refusal_of, refused_error
from .source import describe_line, own_folders, short_name


def describe_ending(error: BaseException | None, with_traceback: bool = False) -> EndNotice:
    """By default only the error's type is given: its message may hold a variable's value."""
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return EndNotice("finished")
    if isinstance(error, SystemExit) and error.__context__ and not with_traceback:
        error = error.__context__  # it was caught and printed, as torch.multiprocessing does
    folders = own_folders()
    stack = [
        describe_line(frame.f_code.co_filename, line or 0, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not folders.is_hidden_in_stacks(frame.f_code.co_filename)
    ]
    if isinstance(error, KeyboardInterrupt) and not with_traceback:
        return EndNotice("interrupted", None, innermost_own(stack))
    text = _format_error(error) if with_traceback else type(error).__name__
    refusal = refusal_of(refused) if (refused := refused_error(error)) else None
    outcome: Outcome = "out-of-memory" if refusal and refusal.is_certain else "error"
    return EndNotice(outcome, text, innermost_own(stack), refusal=refusal)


def frames_of(error: BaseException | None) -> list[FrameType]:
    """The calls that `error` has ended, outermost first."""
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)] if error is not None else []


def _format_error(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    _tidy(report)
    # A worker's traceback arrives as text inside the message, so paths are shortened in the text.
    return re.sub(r'File "(.*?)"', lambda match: f'File "{short_name(match[1])}"', "".join(report.format()))


def _tidy(report: traceback.TracebackException) -> None:
    folders = own_folders()
    report.stack[:] = [frame for frame in report.stack if not folders.is_hidden_in_stacks(frame.filename)]
    for linked in (report.__cause__, report.__context__):
        if linked is not None:
            _tidy(linked)
