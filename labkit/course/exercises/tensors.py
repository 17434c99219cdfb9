"""The exercises of lessons 03 and 04."""

from collections.abc import Iterable, Iterator

import torch
from torch import nn

from labkit.api.holders import holders
from labkit.course.exercises.base import Answer, Exercise, Result
from labkit.model.units import MB

_ALLOWANCE = 50 * MB


def _batches(count: int, rows: int) -> Iterator[torch.Tensor]:
    return (torch.randn(rows, 32) for _ in range(count))


def _run_prototype(answer: Answer, seed: int, _folder: str) -> Result:
    torch.manual_seed(seed)
    model = nn.Linear(32, 32)
    projector = nn.Sequential(nn.Linear(32, 1024), nn.ReLU(), nn.Linear(1024, 8))
    prototype = torch.as_tensor(answer(model, projector, _batches(300, 256)))
    return Result(torch.cat([prototype.flatten(), model.weight.flatten()]).tolist())


def _prototype(model: nn.Module, projector: nn.Module, batches: Iterable[torch.Tensor]) -> torch.Tensor:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    prototype = torch.zeros(8)
    for inputs in batches:
        outputs = model(inputs)
        optimizer.zero_grad()
        nn.functional.mse_loss(outputs, inputs).backward()
        optimizer.step()
        prototype = 0.9 * prototype + 0.1 * projector(outputs).detach().mean(0)
    return prototype


def _run_confidence(answer: Answer, seed: int, _folder: str) -> Result:
    torch.manual_seed(seed)
    flaws = []

    def batches() -> Iterator[torch.Tensor]:
        yield from _batches(120, 200)
        held = list(holders())  # the answer's loop is still running, so its list is still there
        if sum(holder.graph for holder in held) > _ALLOWANCE:
            flaws.append("The tensors that you keep still have their autograd graphs.")
        if sum(holder.pinned for holder in held) > _ALLOWANCE:
            flaws.append("You keep slices. Each one keeps the whole tensor that it was cut from.")

    return Result(torch.as_tensor(answer(nn.Linear(32, 1000), batches())).tolist(), " ".join(flaws) or None)


@torch.no_grad()
def _confidence(model: nn.Module, batches: Iterable[torch.Tensor]) -> torch.Tensor:
    return torch.cat([model(inputs).softmax(1).amax(1) for inputs in batches])


PROTOTYPE = Exercise(
    _run_prototype, _prototype, "Which tensor is kept from one step to the next? Does it have a `grad_fn`?"
)
CONFIDENCE = Exercise(
    _run_confidence,
    _confidence,
    "You need to keep only one number per sample.",
    allowance=_ALLOWANCE,
)
