import random
from typing import NamedTuple

import torch


class Transition(NamedTuple):
    view: torch.Tensor
    steering: float


class Replay:
    def __init__(self, capacity):
        self.capacity = capacity
        self.items = []
        self.cursor = 0

    def push(self, item):
        if len(self.items) < self.capacity:
            self.items.append(item)
        else:
            self.items[self.cursor] = item
        self.cursor = (self.cursor + 1) % self.capacity

    def sample(self, count):
        views, steering = zip(*random.choices(self.items, k=count), strict=True)
        return torch.stack(views), torch.tensor(steering)
