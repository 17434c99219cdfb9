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
from labkit.course.recordings import replayed_runs
from labkit.course.seat import safe_budget
from labkit.course.verdict import describe_verdict
from labkit.model.errors import LabkitError
from labkit.model.units import format_size
from labkit.views.anatomy_plot import anatomy_png
from labkit.views.notebook import in_notebook, show_blocks, show_png

_TIME_LIMIT = 90


@dataclass(frozen=True)
class Verdict:
    passed: bool
    message: str

    def _ipython_display_(self) -> None:
        show_blocks([describe_verdict(self.passed, "Solved." if self.passed else "Not yet.", self.message)])


def check(name: str, yours: Callable[..., Any]) -> Verdict:
    """Run `yours` on fresh data beside a known solution, and judge it. A wrong answer never raises."""
    if name not in EXERCISES:
        raise LabkitError(f"There is no exercise {name!r}. Choose from: {', '.join(EXERCISES)}.")
    if replayed_runs:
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
    if (result := runs["yours"].value) and result.step and in_notebook():
        show_png(anatomy_png(result.step), "<Plot of the tensor memory of your step>")
    complaint = _complaint(exercise, *runs.values())
    return Verdict(complaint is None, (complaint or exercise.success).strip())


def _complaint(exercise: Exercise, yours: Run, target: Run) -> str | None:
    if target.outcome != "finished":
        return "The known solution failed here, so yours cannot be judged. Run `labkit check`."
    if yours.outcome != "finished":
        return _why_unfinished(exercise, yours)
    if yours.value is None:
        return "Your code exited, or its result cannot be read. Return the same as the original code."
    if not _are_equal(yours.value.numbers, target.value.numbers):
        return "The results have changed. Keep the work as it is, and change only how it is done."
    return yours.value.flaw or _excess_memory(exercise, yours, target)


def _why_unfinished(exercise: Exercise, yours: Run) -> str:
    match yours.outcome:
        case "hung":
            return f"It hung. {exercise.hang_hint}"
        case "over-budget" | "out-of-memory":
            return f"It ran out of memory. {exercise.memory_hint}"
        case "time-limit":
            return f"It did not finish within {_TIME_LIMIT} seconds."
        case "killed":
            return "Your process was killed. Did it send a signal to itself, or to its own process group?"
        case _:
            return "Your code failed. Its error is above."


def _excess_memory(exercise: Exercise, yours: Run, target: Run) -> str | None:
    in_worker = (yours.trace.worker_peak or 0) - (target.trace.worker_peak or 0)
    for subject, excess, allowance in (
        ("A worker", in_worker, exercise.worker_allowance),
        ("Your version", yours.trace.peak - target.trace.peak, exercise.allowance),
    ):
        if allowance is not None and excess > allowance:
            return f"{subject} uses {format_size(excess)} more than the target. {exercise.memory_hint}"
    return None


def _are_equal(results: Any, expected: Any) -> bool:
    try:
        ours, theirs = (torch.as_tensor(value, dtype=torch.float64) for value in (results, expected))
    except (TypeError, ValueError, RuntimeError):
        return False
    return ours.shape == theirs.shape and torch.allclose(ours, theirs, rtol=1e-6, atol=1e-6)
