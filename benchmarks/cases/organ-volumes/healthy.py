import time
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Study:
    def __init__(self, number):
        self.number = number

    @cached_property
    def volume(self):
        return np.random.default_rng(self.number).random((48, 128, 128), dtype=np.float32)


class Slices(Dataset):
    def __init__(self, count):
        self.studies = [Study(number) for number in range(count)]

    def __len__(self):
        return len(self.studies)

    def __getitem__(self, index):
        time.sleep(0.025)
        plane = self.studies[index].volume[np.random.randint(48)]
        return plane[None], plane.mean(keepdims=True)[0]


def main():
    loader = DataLoader(Slices(56), batch_size=2, shuffle=True)
    model = nn.Sequential(
        nn.Conv2d(1, 4, 5, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 1)
    )
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(3):
        for plane, size in loader:
            loss = F.mse_loss(model(plane), size)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
