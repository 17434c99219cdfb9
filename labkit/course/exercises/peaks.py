"""The exercise of lesson 10."""

import torch
from torch import nn

from labkit.course.exercises.base import Answer, Exercise, Result
from labkit.model.units import MB


def _run_scores(answer: Answer, seed: int, _folder: str) -> Result:
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    layers = nn.Embedding(100, 64), nn.Linear(64, 128), nn.Tanh(), nn.Linear(128, 1), nn.Flatten(-2)
    model = nn.Sequential(*layers).double()  # so that the order of the sums does not show in the results
    lengths = [*torch.randint(20, 60, (200,)).tolist(), 12_000, *torch.randint(20, 60, (100,)).tolist()]
    scores = answer(model, [torch.randint(1, 100, (length,)) for length in lengths])
    return Result([float(score) for score in scores])


@torch.no_grad()
def _scores(model: nn.Module, documents: list[torch.Tensor]) -> list[float]:
    return [model(document).sum().item() for document in documents]


SCORES = Exercise(
    _run_scores,
    _scores,
    "What is the shape of the batch that holds the longest document, and how much of it is padding?",
    allowance=100 * MB,
)
