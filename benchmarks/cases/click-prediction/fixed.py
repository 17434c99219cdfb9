import time
from typing import ClassVar

import pandas as pd
import torch
import torch.nn.functional as F
from torch import nn


class Calibration:
    bins: ClassVar[int] = 10

    def __init__(self, epoch):
        self.epoch = epoch
        self.rows = []

    def add(self, scores, clicks):
        frame = pd.DataFrame({"score": scores, "click": clicks, "epoch": self.epoch})
        frame["bin"] = (frame["score"] * self.bins).astype(int)
        self.rows.extend(frame.to_dict("records"))

    def error(self):
        recent = pd.DataFrame(self.rows[-5000:]).groupby("bin").mean()
        return (recent["score"] - recent["click"]).abs().mean()


def main():
    model = nn.Sequential(nn.EmbeddingBag(2000, 16), nn.Linear(16, 1), nn.Flatten(0))
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.05)
    for epoch in range(14):
        calibration = Calibration(epoch)
        for _ in range(14):
            fields = torch.randint(2000, (3000, 6))
            clicks = (fields[:, 0] < 400).float()
            logits = model(fields)
            loss = F.binary_cross_entropy_with_logits(logits, clicks)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            calibration.add(logits.detach().sigmoid().numpy(), clicks.numpy())
            time.sleep(0.016)
        print(f"epoch {epoch} calibration error {calibration.error():.4f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
