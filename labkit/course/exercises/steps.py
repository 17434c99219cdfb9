"""The exercise of lesson 09."""

from collections.abc import Callable, Iterable

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.checkpoint import checkpoint_sequential

from labkit.api.anatomy import anatomy
from labkit.course.exercises.base import Answer, Exercise, Result
from labkit.model.units import MB, format_size

_BUDGET = 65 * MB
_ROWS, _FIELDS, _IDS, _WIDTH = 4096, 4, 16_000, 32
_ROUNDING = 0.08  # of a gradient's length; bfloat16 stays well below it, and a wrong batch is far above
_HINT = "Make the activations or the optimizer state smaller, and keep the loss as it is."

Step = Callable[[], object]


class _Tables(nn.ModuleList):
    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return torch.stack([table(column) for table, column in zip(self, ids.T, strict=True)]).sum(0)


class _Block(nn.Sequential):
    def __init__(self) -> None:
        wide = 4 * _WIDTH
        super().__init__(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, wide), nn.GELU(), nn.Linear(wide, _WIDTH))

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        change = hidden
        for layer in self:
            change = layer(change)
        return hidden + change


def _new_model() -> nn.Sequential:
    tables = _Tables(nn.Embedding(_IDS, _WIDTH) for _ in range(_FIELDS))
    return nn.Sequential(tables, *(_Block() for _ in range(8)), nn.Linear(_WIDTH, 10))


def _run_budget(answer: Answer, seed: int, _folder: str) -> Result:
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    model, ids, labels = _new_model(), torch.randint(_IDS, (_ROWS, _FIELDS)), torch.randint(10, (_ROWS,))
    parameters = list(model.parameters())
    step = answer(model, ids, labels)
    if not callable(step):
        return Result(flaw="Return the function `step`, as the original code does.")
    step()
    second = anatomy(step).details
    if flaw := _flaw_in_training(step, parameters, ids, labels):
        return Result(flaw=flaw)
    if (peak := second.peak + second.unused) > _BUDGET:
        sizes = f"The second step peaks at {format_size(peak)}, and the budget is {format_size(_BUDGET)}."
        return Result(flaw=f"{sizes} {_HINT}", step=second)
    return Result(step=second)


def _flaw_in_training(
    step: Step, parameters: list[nn.Parameter], ids: torch.Tensor, labels: torch.Tensor
) -> str | None:
    """Compare one more step with a plain one from the same weights, so that any optimizer is accepted."""
    plain = _new_model()
    before = _joined(parameters)
    nn.utils.vector_to_parameters(before, plain.parameters())
    # In parts, so that the check's own memory does not stand out in the plot.
    for some_ids, some_labels in zip(ids.chunk(32), labels.chunk(32), strict=True):
        (nn.functional.cross_entropy(plain(some_ids), some_labels) / 32).backward()
    found = _gradients_of(step, parameters)
    for index, parameter in enumerate(plain.parameters()):
        expected = _joined([parameter.grad])
        if index not in found or not (found[index] - expected).norm() <= _ROUNDING * expected.norm():
            return "The gradients have changed: they are not those of the mean loss over the whole batch."
    return "The step no longer changes the weights." if torch.equal(before, _joined(parameters)) else None


def _gradients_of(step: Step, parameters: list[nn.Parameter]) -> dict[int, torch.Tensor]:
    """As the optimizer gets them, since the step may clear them afterwards."""
    found: dict[int, torch.Tensor] = {}

    def keep(*_: object) -> None:
        for index, parameter in enumerate(parameters):
            if parameter.grad is not None:
                found.setdefault(index, _joined([parameter.grad]))

    with register_optimizer_step_pre_hook(keep):
        step()
    keep()
    return found


def _joined(tensors: Iterable[torch.Tensor | None]) -> torch.Tensor:
    return torch.cat(
        [tensor.detach().to_dense().float().flatten() for tensor in tensors if tensor is not None]
    )


def _checkpointed_step(model: nn.Sequential, ids: torch.Tensor, labels: torch.Tensor) -> Step:
    optimizer = torch.optim.Adam(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        logits = checkpoint_sequential(model, 5, ids, use_reentrant=False)
        nn.functional.cross_entropy(logits, labels).backward()
        optimizer.step()

    return step


BUDGET = Exercise(
    _run_budget,
    _checkpointed_step,
    _HINT,
    allowance=None,  # the exercise measures tensor memory by itself
    success="The step fits in the budget, and the gradients are the same.",
)
