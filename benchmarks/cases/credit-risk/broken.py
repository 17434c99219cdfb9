import copy
import time

import torch
from engine import Trainer
from torch import nn


class TopK:
    def __init__(self, k):
        self.k = k
        self.candidates = []

    def on_epoch_end(self, trainer, epoch, score):
        state = {"model": trainer.model.state_dict(), "optimizer": trainer.optimizer.state_dict()}
        self.candidates.append((score, epoch, copy.deepcopy(state)))
        best = sorted(self.candidates, key=lambda entry: entry[0])[: self.k]
        print(f"epoch {epoch} best epochs {[entry[1] for entry in best]}")


def applications():
    for _ in range(10):
        time.sleep(0.02)
        x = torch.randn(32, 200)
        yield x, (x[:, :1] > 0.5).float()


def main():
    model = nn.Sequential(nn.Linear(200, 1024), nn.ReLU(), nn.Linear(1024, 768), nn.ReLU(), nn.Linear(768, 1))
    Trainer(model, torch.optim.Adam(model.parameters()), [TopK(2)]).fit(applications, 18)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
