import random
from typing import NamedTuple

import torch


class Transition(NamedTuple):
    state: torch.Tensor
    action: torch.Tensor
    reward: torch.Tensor


class Replay:
    def __init__(self, capacity):
        self.capacity = capacity
        self.items = []
        self.pushed = 0

    def push(self, *fields):
        if len(self.items) < self.capacity:
            self.items.append(Transition(*fields))
        else:
            self.items[self.pushed % self.capacity] = Transition(*fields)
        self.pushed += 1

    def sample(self, count):
        return Transition(*map(torch.cat, zip(*random.choices(self.items, k=count), strict=True)))
