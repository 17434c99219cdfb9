"""A place in the source code."""

from collections.abc import Sequence
from dataclasses import dataclass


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
