"""What an exercise is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from labkit.model.anatomy import Anatomy
from labkit.model.units import GB, MB

Answer = Callable[..., Any]


@dataclass(frozen=True)
class Result:
    numbers: Any = ()  # a fix must not change them
    flaw: str | None = None  # a message, if the exercise itself has seen something wrong
    step: Anatomy | None = None  # if the exercise judges the tensor memory of one step


@dataclass(frozen=True)
class Exercise:
    run: Callable[[Answer, int, str], Result]  # gives an answer its data, from a seed and a folder
    solution: Answer
    memory_hint: str = ""  # for an answer that takes too much memory
    hang_hint: str = ""
    allowance: int | None = 80 * MB  # over the solution's peak; None if the peak is not judged
    worker_allowance: int | None = None  # over the private memory of the solution's largest worker
    budget: int = GB
    hang_after: float = 30
    view: str = "time"
    success: str = "The results are unchanged, and the fault is gone."
    prepare: Callable[[str], object] = lambda folder: None
