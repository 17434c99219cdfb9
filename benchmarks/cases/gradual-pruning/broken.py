from functools import partial

import torch
from schedule import cubic_sparsity, magnitude_mask
from torch import nn

ROUNDS = 40
STEPS_PER_ROUND = 8


class Pruner:
    def __init__(self, model):
        self.layers = {name: m for name, m in model.named_modules() if isinstance(m, nn.Linear)}
        self.handles = {}

    def prune(self, sparsity):
        for name, layer in self.layers.items():
            mask = magnitude_mask(layer.weight, sparsity)
            layer.weight.data.mul_(mask)
            self.handles[name] = layer.weight.register_hook(partial(torch.mul, mask))

    def finish(self):
        for handle in self.handles.values():
            handle.remove()


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rule = torch.randn(256, 10)
    model = nn.Sequential(nn.Linear(256, 768), nn.ReLU(), nn.Linear(768, 768), nn.ReLU(), nn.Linear(768, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    pruner = Pruner(model)
    for index in range(1, ROUNDS + 1):
        sparsity = cubic_sparsity(index / ROUNDS, final=0.8)
        pruner.prune(sparsity)
        for _ in range(STEPS_PER_ROUND):
            inputs = torch.randn(256, 256)
            loss = nn.functional.cross_entropy(model(inputs), (inputs @ rule).argmax(1))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"sparsity {sparsity:.3f} loss {loss.item():.3f}")
    pruner.finish()


if __name__ == "__main__":
    main()
