"""What the recorder can ask a probe."""

import sys
import time
import traceback
from types import FrameType
from typing import Any

from ..model.codec import encode
from .census.taker import CensusTaker
from .channel import Message
from .devices import read_devices
from .gate import gate
from .ranks import collectives_begun, rank_and_world_size
from .source import is_labkit_file, short_name
from .stacks import describe_ending, stack_of
from .steps import StepHooks


class Answers:
    def __init__(self, hooks: StepHooks, thread_id: int) -> None:
        self._hooks = hooks
        self._thread_id = thread_id
        self._taker = CensusTaker()
        self.ended_frames: list[FrameType] = []  # kept by the owner for the last look

    def to(self, question: Message) -> Message:
        try:
            answer = getattr(self, f"_{question['ask']}")(**question["with"])
            return {"answer": encode(answer)}
        except Exception as error:  # labkit's own fault must never reach the job
            return {"fault": f"{type(error).__name__}: {error}, at {_origin_of(error)}"}

    def close(self) -> None:
        self._taker.close()
        self.ended_frames = []

    def _census(self, patience: float, is_last: bool) -> Any:
        with gate.shut(patience) as is_safe:
            if is_safe:
                counts = self._hooks.counters.values.tolist()
                started = time.thread_time()
                return [*self._taker.take(self.ended_frames, is_last), counts, time.thread_time() - started]
        return None

    def _ending(self) -> Any:
        return describe_ending(getattr(sys, "last_value", None))

    def _devices(self) -> Any:
        return read_devices()

    def _stack(self) -> Any:
        return stack_of(self._thread_id)

    def _review(self) -> Any:
        self._hooks.review()
        return rank_and_world_size(), collectives_begun()


def _origin_of(error: Exception) -> str:
    """The innermost line of labkit's own, which is what a bug report needs."""
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    file, line = next(place for place in reversed(places) if is_labkit_file(place[0]))
    return f"{short_name(file)}:{line}"
