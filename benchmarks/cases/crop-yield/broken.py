import time
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Fields(Dataset):
    def __init__(self, year):
        self.year = year

    def __len__(self):
        return 128

    def __getitem__(self, index):
        bands = np.random.default_rng([self.year, index]).random((64, 512), dtype=np.float32)
        time.sleep(0.005)
        return bands.mean(1), bands.max(keepdims=True)[0]


@dataclass
class Season:
    year: int
    loader: DataLoader
    loss: float = 0.0


class Campaign:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1))
        self.seasons = []

    def run(self, year):
        loader = DataLoader(Fields(year), batch_size=16, num_workers=2, persistent_workers=True)
        optimizer = torch.optim.Adam(self.model.parameters())
        for bands, tonnes in loader:
            loss = F.mse_loss(self.model(bands), tonnes)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        self.seasons.append(Season(year, loader, loss.item()))


def main():
    campaign = Campaign()
    for year in range(2010, 2022):
        campaign.run(year)
    for season in campaign.seasons:
        print(f"{season.year}: {len(season.loader)} batches, loss {season.loss:.4f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
