"""Python stacks and tracebacks, with labkit's own frames left out."""

import contextlib
import re
import signal
import sys
import traceback
from types import FrameType

from ..model.frame import Frame
from .source import describe_line, is_labkit_file, short_name

# faulthandler answers this signal from C, so it works while a thread holds the GIL.
DUMP_SIGNAL = getattr(signal, "SIGRTMAX", 0) - 3 if sys.platform == "linux" else None

_DUMPED_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')


def stack_of(thread_id: int) -> list[Frame]:
    """The stack of a thread of this process, outermost first."""
    innermost = sys._current_frames().get(thread_id)
    places = [
        (f.f_code.co_filename, line or 0, f.f_code.co_name) for f, line in traceback.walk_stack(innermost)
    ]
    return _describe(places) if innermost else []


def parse_dump(dump: str, thread_id: int) -> list[Frame]:
    """One thread's stack out of what faulthandler wrote."""
    for section in dump.split("\n\n"):
        if f"0x{thread_id:016x}" in section.partition("\n")[0]:
            rows = _DUMPED_FRAME.findall(section)
            return _describe([(_unescape(file), int(line), _unescape(name)) for file, line, name in rows])
    return []


def format_error(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    _tidy(report)
    # A worker's traceback arrives as text inside the message, so paths are shortened in the text.
    return re.sub(r'File "(.*?)"', lambda match: f'File "{short_name(match[1])}"', "".join(report.format()))


def describe_exit(exit_code: int, crash_dump: str = "") -> str:
    """How a process ended, and if faulthandler saw it crash, where."""
    if exit_code >= 0:
        return f"The process exited with code {exit_code}."
    crashed = re.search(r"Current thread 0x(\w+)", crash_dump)
    stack = parse_dump(crash_dump[crashed.start() :], int(crashed[1], 16)) if crashed else []
    places = [f'  File "{frame.file}", line {frame.line}, in {frame.function}' for frame in stack]
    places = [place for place in places if "runpy" not in place and "<string>" not in place]
    name = next((known.name for known in signal.Signals if known == -exit_code), f"signal {-exit_code}")
    return "\n".join([*places, f"The process was ended by {name} ({signal.strsignal(-exit_code)})."])


def describe_ending(error: BaseException | None) -> dict[str, str]:
    if isinstance(error, KeyboardInterrupt):
        return {"outcome": "interrupted"}
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return {"outcome": "finished"}
    # Only the type: the message may hold a variable's value, and the error is shown anyway.
    return {"outcome": "out-of-memory" if is_out_of_memory(error) else "error", "error": type(error).__name__}


def frames_of(error: BaseException | None) -> list[FrameType]:
    """The calls that `error` has ended, outermost first."""
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)] if error else []


def clear_frames(error: BaseException | None) -> None:
    cleared = set()
    while error is not None and id(error) not in cleared:
        cleared.add(id(error))
        for frame in frames_of(error):
            with contextlib.suppress(RuntimeError):  # it is still running
                frame.clear()
                _ = frame.f_locals  # before Python 3.13, only this empties the snapshot that IPython took
        error = error.__cause__ or error.__context__


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    # The CPU and MPS allocators raise a plain RuntimeError.
    texts = [text for text in error.args if isinstance(text, str)] if isinstance(error, RuntimeError) else []
    return any("out of memory" in text or "can't allocate memory" in text for text in texts)


def _tidy(report: traceback.TracebackException) -> None:
    report.stack[:] = [frame for frame in report.stack if not _is_plumbing(frame.filename)]
    for linked in (report.__cause__, report.__context__):
        if linked is not None:
            _tidy(linked)


def _is_plumbing(file: str) -> bool:
    return is_labkit_file(file) and not short_name(file).startswith("labkit/data/")


def _describe(innermost_first: list[tuple[str, int, str]]) -> list[Frame]:
    frames: list[Frame] = []
    for file, line, function in innermost_first:
        # A forked child's stack goes on into its parent's, which is not where the child is.
        if function == "_bootstrap" and "multiprocessing" in file:
            break
        if not _is_plumbing(file):
            frames.append(describe_line(file, line, function))
    return frames[::-1]


def _unescape(text: str) -> str:
    return re.sub(r"\\(?:x(\w{2})|u(\w{4})|U(\w{8}))", lambda match: chr(int(match[0][2:], 16)), text)
