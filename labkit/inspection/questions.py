"""What the recorder can ask a probe."""

from typing import Any

from labkit.channel import Message
from labkit.codec import encode
from labkit.inspection.devices import read_devices
from labkit.inspection.stacks import stack_of
from labkit.inspection.steps import StepHooks


class Answers:
    def __init__(self, hooks: StepHooks, thread_id: int) -> None:
        self._hooks = hooks
        self._thread_id = thread_id

    def to(self, question: Message) -> Message:
        try:
            answer = getattr(self, f"_{question['ask']}")(**question["with"])
            return {"number": question["number"], "answer": encode(answer)}
        except Exception as error:  # labkit's own fault must never reach the job
            return {"number": question["number"], "fault": f"{type(error).__name__}: {error}"}

    def close(self) -> None:
        pass

    def _devices(self) -> Any:
        return read_devices()

    def _stack(self) -> Any:
        return stack_of(self._thread_id)

    def _review_steps(self) -> None:
        self._hooks.review()
