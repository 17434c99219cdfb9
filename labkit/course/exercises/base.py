"""What an exercise is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from labkit.model.units import GB, MB

Answer = Callable[..., Any]
Result = tuple[
    Any, str | None
]  # numbers that a fix must not change, and a flaw that only the exercise can see


@dataclass(frozen=True)
class Exercise:
    run: Callable[[Answer, int, str], Result]  # gives an answer its data, from a seed and a folder
    solution: Answer
    hint: str
    allowance: int = 80 * MB  # over the solution's peak
    workers: int = 0
    budget: int = GB
    hang_after: float = 30
    view: str = "time"
    success: str = "The results are unchanged, and the fault is gone."
    prepare: Callable[[str], object] = lambda folder: None
