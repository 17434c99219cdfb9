"""Check that an answer's result really comes from its DataLoader workers."""

from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from torch.utils.data import DataLoader

from labkit.course.exercises.base import Answer, Result

_WORKERS = 2


def run_with_workers(answer: Answer, data: Any, works_alone: Callable[[Answer], bool]) -> Result:
    """Run the answer on `data`. Then switch its workers off, and see if the parent does the work."""
    loaders: list[DataLoader[Any]] = []
    real_iter = DataLoader.__iter__

    def remember(loader: DataLoader[Any]) -> Iterator[Any]:
        loaders.append(loader)
        return real_iter(loader)

    def deliver_nothing(loader: DataLoader[Any]) -> Iterator[Any]:
        return iter(()) if loader.num_workers else real_iter(loader)

    with mock.patch.object(DataLoader, "__iter__", remember):
        total = answer(data)
    parallel = [loader for loader in loaders if loader.num_workers >= _WORKERS]
    if not parallel:
        return Result(total, f"Keep the {_WORKERS} workers. Without them, the job would be slow.")
    with mock.patch.object(DataLoader, "__iter__", deliver_nothing):
        if not any(map(_has_work_for_all, parallel)) or works_alone(answer):
            return Result(
                total, "The workers do none of the real work. It must be done in them, not in the parent."
            )
    return Result(total)


def _has_work_for_all(loader: DataLoader[Any]) -> bool:
    try:
        return len(loader) >= _WORKERS
    except TypeError:  # a stream has no length
        return True
