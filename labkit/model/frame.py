"""A place in the source code."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Frame:
    file: str
    line: int
    function: str = ""
    source: str = ""
    is_user_code: bool = False
