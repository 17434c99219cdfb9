from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import torch
from bands import BANDS, read_band
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Fields(Dataset):
    def __init__(self, count):
        self.count = count
        self.mean, self.std = 0.0, 1.0

    @cached_property
    def readers(self):
        return ThreadPoolExecutor(max_workers=2)

    def read(self, field):
        jobs = [self.readers.submit(read_band, field, band) for band in range(BANDS)]
        return np.stack([job.result() for job in jobs])

    def fit_statistics(self, fields):
        pixels = np.stack([self.read(field) for field in range(fields)])
        self.mean, self.std = float(pixels.mean()), float(pixels.std())

    def __len__(self):
        return self.count

    def __getitem__(self, field):
        return (self.read(field) - self.mean) / self.std, field % BANDS


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dataset = Fields(2000)
    dataset.fit_statistics(200)
    print(f"mean {dataset.mean:.1f} std {dataset.std:.1f}", flush=True)
    loader = DataLoader(dataset, batch_size=32, shuffle=True, num_workers=2)
    model = nn.Sequential(
        nn.Conv2d(BANDS, 32, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, BANDS)
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for epoch in range(3):
        for images, crops in loader:
            loss = nn.functional.cross_entropy(model(images), crops)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.3f}", flush=True)


if __name__ == "__main__":
    main()
