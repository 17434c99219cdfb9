"""One measured exercise per lesson. The code that the student starts from is in the notebook."""

from labkit.course.exercises import datasets, peaks, processes, steps, tensors, waits
from labkit.course.exercises.base import Exercise

EXERCISES = {
    "captions": datasets.CAPTIONS,
    "brightness": datasets.BRIGHTNESS,
    "prototype": tensors.PROTOTYPE,
    "confidence": tensors.CONFIDENCE,
    "shuffle": datasets.SHUFFLE,
    "supervise": processes.SUPERVISE,
    "budget": steps.BUDGET,
    "scores": peaks.SCORES,
    "losses": waits.LOSSES,
}
__all__ = ["EXERCISES", "Exercise"]
