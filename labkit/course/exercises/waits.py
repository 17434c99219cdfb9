"""The exercise of lesson 11."""

import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

from labkit.course.exercises.base import Answer, Exercise, Result

_BATCHES = 60


class _Loader:
    """A class, so that an answer can send it to another process."""

    def __init__(self, seed: int, damaged: int | None = None) -> None:
        self._seed, self._damaged = seed, damaged
        self._caller = os.getpid(), threading.get_ident()
        self.message = f"Part {damaged} of data set {seed} is damaged."
        self.calls_by_caller = 0

    def __call__(self, index: int) -> list[float]:
        self.calls_by_caller += (os.getpid(), threading.get_ident()) == self._caller
        if index == self._damaged:
            raise OSError(self.message)
        return torch.randn(16, generator=torch.Generator().manual_seed(self._seed + index)).tolist()


def _run_losses(answer: Answer, seed: int, _folder: str) -> Result:
    """The answer runs twice: on good data, and then on data with one damaged part."""
    threading.excepthook = lambda died: print(f"A thread ended with {died.exc_value!r}", file=sys.stderr)
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    model = nn.Linear(16, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def learn(batch: list[float]) -> float:
        time.sleep(0.01)  # long enough to see on the plot
        loss = model(torch.tensor(batch)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return float(loss.item())

    good, damaged = _Loader(seed), _Loader(seed, damaged=20 + seed % 30)
    losses = answer(good, learn, _BATCHES)
    if good.calls_by_caller > _BATCHES / 2:
        return Result(losses, "Keep the loading in the background. Otherwise the job would be slow.")
    try:
        answer(damaged, learn, _BATCHES)
    except Exception as error:
        if _mentions(error, damaged.message):
            return Result(losses)
        return Result(
            losses, f"It raised `{type(error).__name__}`, which does not say what went wrong in `load`."
        )
    return Result(losses, "It returned normally although `load` had failed, so the error is lost.")


def _mentions(error: BaseException | None, message: str) -> bool:
    """An answer may raise an error of its own `from` the original, or copy the original's text."""
    return error is not None and (
        message in str(error) or _mentions(error.__cause__ or error.__context__, message)
    )


def _losses(
    load: Callable[[int], list[float]], learn: Callable[[list[float]], float], count: int
) -> list[float]:
    with ThreadPoolExecutor(1) as executor:
        return [learn(batch) for batch in executor.map(load, range(count))]


LOSSES = Exercise(
    _run_losses,
    _losses,
    hang_hint="How can the error of `load` get to the thread that waits?",
    allowance=None,  # memory is not the subject, and an answer may load in other processes
    hang_after=2,
    view="progress",
    success="The losses are unchanged, and an error in `load` now reaches the caller.",
)
