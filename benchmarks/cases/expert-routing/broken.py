import time

import torch
import torch.nn.functional as F
from torch import nn


class Mixture(nn.Module):
    def __init__(self, width, experts):
        super().__init__()
        self.gate = nn.Linear(width, experts)
        self.experts = nn.ModuleList(nn.Linear(width, width) for _ in range(experts))
        self.register_buffer("overlap", torch.zeros(experts, experts))

    def forward(self, x):
        outputs = torch.stack([expert(x) for expert in self.experts], 1)
        if self.training:
            unit = F.normalize(outputs, dim=-1)
            similarity = (unit @ unit.transpose(1, 2)).mean(0)
            self.overlap = 0.98 * self.overlap + 0.02 * similarity
        return x + (self.gate(x).softmax(-1)[..., None] * outputs).sum(1)


def main():
    model = nn.Sequential(nn.Linear(32, 128), Mixture(128, 4), nn.ReLU(), nn.Linear(128, 8))
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(6):
        for _ in range(35):
            x = torch.randn(192, 32)
            loss = F.cross_entropy(model(x), x[:, :8].argmax(1))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            time.sleep(0.02)
        print(f"epoch {epoch} loss {loss.item():.3f} overlap {model[1].overlap.mean().item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
