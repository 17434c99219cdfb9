import time

import torch
import torch.nn.functional as F
from torch import nn


class Tower(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.width = width
        self.blocks = nn.ModuleList()
        self.head = nn.Linear(width, 10)

    def deepen(self):
        self.blocks.append(nn.Linear(self.width, self.width))
        return self.blocks[-1]

    def forward(self, x):
        for block in self.blocks:
            x = x + 0.1 * F.relu(block(x))
        return self.head(x)


def main():
    model = Tower(1024)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    for epoch in range(9):
        if len(model.blocks) < 6:
            optimizer.add_param_group({"params": model.deepen().parameters()})
        for _ in range(10):
            x = torch.randn(16, 1024)
            loss = F.cross_entropy(model(x), x[:, :10].argmax(1))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            time.sleep(0.025)
        print(f"epoch {epoch} loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
