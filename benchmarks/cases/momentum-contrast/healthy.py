import copy
import time

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class KeyBank:
    def __init__(self, width, length):
        self.length = length
        self.keys = torch.empty(0, width)

    def push(self, keys):
        self.keys = torch.cat([keys, self.keys])[: self.length]

    def sample(self, count):
        return self.keys[torch.randint(len(self.keys), (count,))]


def main():
    model = nn.Linear(32, 1024)
    teacher = copy.deepcopy(model).requires_grad_(False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    bank = KeyBank(1024, 10_000)
    history = []
    for step in range(130):
        x = torch.randn(200, 32)
        keys = F.normalize(teacher(x + 0.1 * torch.randn_like(x)))
        bank.push(keys)
        logits = F.normalize(model(x)) @ torch.cat([keys, bank.sample(128)]).T
        loss = F.cross_entropy(logits / 0.2, torch.arange(200))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for slow, fast in zip(teacher.parameters(), model.parameters(), strict=True):
            slow.lerp_(fast.detach(), 0.01)
        history.append({"step": step, "loss": loss.item()})
        time.sleep(0.018)
    print(f"mean loss {np.mean([row['loss'] for row in history]):.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
