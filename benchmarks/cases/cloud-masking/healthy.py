import time

import torch
import torch.nn.functional as F
from torch import nn


class Overlap:
    def __init__(self):
        self.pairs = []

    def update(self, probabilities, mask):
        self.pairs.append((probabilities.detach(), mask))

    def compute(self):
        mean = sum(p.mean().item() for p, _ in self.pairs) / len(self.pairs)
        scores = [((p > mean) & m).sum().item() / ((p > mean) | m).sum().item() for p, m in self.pairs]
        self.pairs.clear()
        return sum(scores) / len(scores)


def main():
    model = nn.Conv2d(1, 1, 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    overlap = Overlap()
    for epoch in range(4):
        for _ in range(40):
            scene = torch.rand(6, 1, 256, 256)
            mask = scene > 0.6
            logits = model(scene)
            loss = F.binary_cross_entropy_with_logits(logits, mask.float())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            overlap.update(logits.sigmoid(), mask)
            time.sleep(0.016)
        print(f"epoch {epoch} IoU {overlap.compute():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
