from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import torch

_active = ContextVar("scorecard")


@dataclass
class Scorecard:
    momentum: float = 0.95
    smoothed: dict = field(default_factory=dict)

    def blend(self, name, value):
        previous = self.smoothed.get(name, value)
        self.smoothed[name] = self.momentum * previous + (1 - self.momentum) * value

    def __str__(self):
        return " ".join(f"{name}={value.item():.4f}" for name, value in self.smoothed.items())


@contextmanager
def scoring():
    token = _active.set(Scorecard())
    try:
        yield _active.get()
    finally:
        _active.reset(token)


def note(**values):
    for name, value in values.items():
        _active.get().blend(name, value)


def flux_divergence(velocity, thickness):
    flux = velocity * thickness
    dx = flux[:, 0, 1:, 1:] - flux[:, 0, 1:, :-1]
    dy = flux[:, 1, 1:, 1:] - flux[:, 1, :-1, 1:]
    return torch.sqrt((dx + dy).square() + 1e-6).mean()
