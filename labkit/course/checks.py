"""Judge a student's fix by running it: the results must be right, and the fault gone."""

import random
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from labkit.api.run import Run
from labkit.api.trial import compare
from labkit.course.exercises import EXERCISES, Exercise
from labkit.course.recordings import stand_ins
from labkit.course.seat import safe_budget
from labkit.model.errors import LabkitError
from labkit.model.units import format_size
from labkit.views.document import Paragraph
from labkit.views.notebook import show_blocks

_TIME_LIMIT = 90


@dataclass(frozen=True)
class Verdict:
    passed: bool
    message: str

    def _ipython_display_(self) -> None:
        show_blocks([Paragraph(("Solved. " if self.passed else "Not yet. ") + self.message, strong=True)])


def check(name: str, yours: Callable[..., Any]) -> Verdict:
    """Run `yours` on fresh data beside a known solution, and judge it. A wrong answer never raises."""
    if name not in EXERCISES:
        raise LabkitError(f"There is no exercise {name!r}. Choose from: {', '.join(EXERCISES)}.")
    if stand_ins:
        return Verdict(False, "This machine cannot measure the fault. Compare your fix with the solution.")
    exercise, seed = EXERCISES[name], random.SystemRandom().randrange(2**31)
    with tempfile.TemporaryDirectory(prefix="exercise-") as folder:
        exercise.prepare(folder)
        runs = compare(
            {
                "yours": lambda: exercise.run(yours, seed, folder),
                "fixed: the target": lambda: exercise.run(exercise.solution, seed, folder),
            },
            max_memory=safe_budget(exercise.budget),
            hang_after=exercise.hang_after,
            time_limit=_TIME_LIMIT,
            view=exercise.view,
        )
    complaint = _complaint(exercise, *runs.values())
    return Verdict(complaint is None, complaint or exercise.success)


def _complaint(exercise: Exercise, yours: Run, target: Run) -> str | None:
    if target.outcome != "finished":
        return "The known solution failed here, so yours cannot be judged. Run `labkit check`."
    if yours.outcome in ("error", "killed"):
        return "Your code failed; its error is above."
    if yours.outcome != "finished":
        return f"It did not get to the end. {exercise.hint}"
    if yours.value is None:
        return "Your code exited, or returned something that is no result. Return what the starter does."
    (results, flaw), (expected, _) = yours.value, target.value
    if not _are_equal(results, expected):
        return "The results have changed. Keep the work as it is, and change only how it is done."
    if max((len(sample.workers) for sample in yours.trace.samples), default=0) < exercise.workers:
        return f"Keep the {exercise.workers} workers: without them the job would be slow."
    if (excess := yours.trace.peak - target.trace.peak) > exercise.allowance:
        return f"It takes {format_size(excess)} more than the target. {exercise.hint}"
    return f"{flaw} {exercise.hint}" if flaw else None


def _are_equal(results: Any, expected: Any) -> bool:
    try:
        ours, theirs = (torch.as_tensor(value, dtype=torch.float64) for value in (results, expected))
    except (TypeError, ValueError, RuntimeError):
        return False
    return ours.shape == theirs.shape and torch.allclose(ours, theirs, rtol=1e-6, atol=1e-6)
