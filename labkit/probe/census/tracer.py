"""Catch the line that stores into a holder, by tracing the user's lines for a moment."""

import sys
import time
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from ..gate import gate
from ..source import is_user_file
from .buffers import array_field, tensor_field
from .contents import length_of
from .frames import outermost_first
from .kinds import Kinds
from .roots import Scope, find_variable
from .tree import parts_of

_SIGHTINGS = 2
_MOST_SECONDS = 3.0
_MOST_OWN_SECONDS = 0.25

Line = tuple[str, int, str]  # file, number, function


@dataclass
class Target:
    """Looked up afresh each time, so that tracing keeps nothing alive."""

    scope: Scope
    path: tuple[str, ...]
    state: tuple[int, int] | None = None
    lines: list[Line] = field(default_factory=list)


class Tracer:
    def __init__(self, targets: list[Target]) -> None:
        self._targets = targets
        self._kinds = Kinds()
        self._line: Line | None = None
        self._ends_at = time.monotonic() + _MOST_SECONDS
        self._own_seconds = 0.0
        self._function = self._on_event  # one bound method, so that it can be recognised
        gate.on_main_thread(self._start)

    @property
    def is_active(self) -> bool:
        return time.monotonic() < self._ends_at

    def cancel(self) -> None:
        self._ends_at = 0.0
        if sys.gettrace() is self._function:
            self._stop(sys._getframe())

    def _start(self, frame: FrameType) -> None:
        # A debugger or coverage has the hook already, and compiled code would compile the tracer too.
        if sys.gettrace() is None and self.is_active and not _has_compiled_code():
            for outer in outermost_first(frame):
                if is_user_file(outer.f_code.co_filename):
                    outer.f_trace = self._function
            sys.settrace(self._function)

    def _on_event(self, frame: FrameType, event: str, _: object) -> Any:
        started = time.monotonic()
        if started > self._ends_at or self._own_seconds > _MOST_OWN_SECONDS:
            return self._stop(frame)
        if not is_user_file(frame.f_code.co_filename):
            self._own_seconds += 1e-6
            return None
        try:
            self._compare(frame)
        except Exception:  # labkit's own fault must never reach the job
            return self._stop(frame)
        self._line = _user_line(frame.f_back if event == "return" else frame)
        self._own_seconds += time.monotonic() - started
        if all(len(target.lines) >= _SIGHTINGS for target in self._targets):
            return self._stop(frame)
        return self._function

    def _compare(self, frame: FrameType) -> None:
        for target in self._targets:
            before, target.state = target.state, self._state_of(self._find(target, frame))
            if (
                before
                and target.state
                and target.state != before
                and target.state[0] >= before[0]
                and self._line
            ):
                target.lines.append(self._line)

    def _find(self, target: Target, frame: FrameType) -> Any:
        thing = find_variable(target.scope, target.path[0], frame)
        for label in target.path[1:]:
            thing = dict(parts_of(thing, self._kinds.of(thing))).get(label)
        return thing

    def _state_of(self, thing: Any, depth: int = 2) -> tuple[int, int] | None:
        """A size that storing raises, and a stamp that it changes."""
        kind = self._kinds.of(thing)
        if thing is None:
            return None
        if kind.form == "tensor":
            return 0, id(thing) + (tensor_field(thing, "_version") or 0)
        if kind.form in ("array", "atom"):
            return (array_field(thing, "nbytes") if kind.form == "array" else kind.size_of(thing)), 0
        length = length_of(thing, kind)
        parts = parts_of(thing, kind) if depth else []
        states = [state for _, part in parts if (state := self._state_of(part, depth - 1))]
        size = (length or 0) + sum(size for size, _ in states)
        # A tuple of states, or a table that is concatenated, is replaced and not changed.
        return size, id(thing) if kind.form in ("tuple", "instance") else 0

    def _stop(self, frame: FrameType) -> None:
        self._ends_at = 0.0
        self._kinds = Kinds()
        if sys.gettrace() is self._function:
            sys.settrace(None)
        for outer in outermost_first(frame):
            if outer.f_trace is self._function:
                outer.f_trace = None


def _user_line(frame: FrameType | None) -> Line | None:
    while frame is not None and not is_user_file(frame.f_code.co_filename):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name) if frame else None


def _has_compiled_code() -> bool:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return bool(counters.get("frames") or counters.get("stats"))
