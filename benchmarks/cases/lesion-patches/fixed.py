import random

import numpy as np
import torch
from scans import SIZE, load_scan
from torch import nn
from torch.utils.data import DataLoader, Dataset


class ForegroundCrop:
    def __init__(self, size, coverage):
        self.size = size
        self.coverage = coverage

    def __call__(self, image, mask):
        while True:
            top, left = random.choices(range(SIZE - self.size), k=2)
            window = np.s_[top : top + self.size, left : left + self.size]
            if mask[window].mean() >= self.coverage or not mask.any():
                return image[window][None], mask[window][None]


class Patches(Dataset):
    def __init__(self, count, crop):
        self.count = count
        self.crop = crop

    def __len__(self):
        return self.count

    def __getitem__(self, number):
        return self.crop(*load_scan(number))


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    loader = DataLoader(Patches(4800, ForegroundCrop(32, coverage=0.05)), batch_size=16, num_workers=2)
    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 1, 1),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for step, (images, masks) in enumerate(loader):
        loss = nn.functional.binary_cross_entropy_with_logits(model(images), masks)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 30 == 0:
            print(f"step {step} loss {loss.item():.3f}", flush=True)


if __name__ == "__main__":
    main()
