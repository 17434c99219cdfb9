import random
from functools import lru_cache

import cv2
import stains
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

REGION = 112
CACHED_REGIONS = None


@lru_cache(maxsize=CACHED_REGIONS)
def read_region(slide, x, y):
    return stains.render(slide, x, y, REGION)


class Tiles(Dataset):
    def __init__(self, slides, grid, jitter):
        self.shape = (slides, grid * grid)
        self.grid = grid
        self.jitter = jitter

    def __len__(self):
        return self.shape[0] * self.shape[1]

    def __getitem__(self, index):
        slide, cell = divmod(index, self.shape[1])
        x, y = (n * REGION + random.randrange(self.jitter) for n in divmod(cell, self.grid))
        region = read_region(slide, x, y)
        return torch.from_numpy(stains.optical_density(region, 56)), slide % 2


def main():
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    torch.manual_seed(0)
    loader = DataLoader(
        Tiles(10, 10, 32), batch_size=20, shuffle=True, num_workers=2, persistent_workers=True
    )
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, 2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, 2),
    )
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(7):
        for tiles, labels in loader:
            loss = nn.functional.cross_entropy(model(tiles), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
