"""A stack frame, as a place in the source code. A statement that is not running is stored the same way."""

from collections.abc import Sequence
from dataclasses import dataclass

_DEBUGGERS = ("bdb.py", "pdb.py", "debugpy/", "pydevd")


@dataclass(frozen=True, slots=True)
class Frame:
    file: str
    line: int
    function: str = ""
    source: str = ""
    is_user_code: bool = False


def innermost_own(stack: Sequence[Frame]) -> Frame | None:
    """The innermost line of the user's own code, failing that of any code. `stack` is outermost first."""
    frames = [frame for frame in stack if frame.is_user_code] or stack
    return frames[-1] if frames else None


def is_at_breakpoint(stack: Sequence[Frame]) -> bool:
    return any(name in frame.file for frame in stack if not frame.is_user_code for name in _DEBUGGERS)


def starts_child_process(file: str, function: str) -> bool:
    """Whether a multiprocessing child's own stack begins here. In a fork, outer frames are the parent's."""
    return function == "_bootstrap" and "multiprocess" in file
