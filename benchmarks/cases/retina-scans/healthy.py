import random
from functools import lru_cache

import cv2
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

EPOCHS = 7


@lru_cache(maxsize=400)
def decode(patient):
    coarse = np.random.default_rng(patient).random((16, 16, 3), dtype=np.float32)
    return cv2.GaussianBlur(cv2.resize(coarse, (128, 128)), (5, 5), 0)


class Fundus(Dataset):
    def __len__(self):
        return 720

    def __getitem__(self, index):
        top, left = random.randrange(64), random.randrange(64)
        patch = decode(index)[top : top + 64, left : left + 64]
        return torch.from_numpy(patch).permute(2, 0, 1), index % 5


def main():
    cv2.setNumThreads(0)
    loader = DataLoader(Fundus(), batch_size=16, shuffle=True, num_workers=2, persistent_workers=True)
    model = nn.Sequential(
        nn.Conv2d(3, 24, 5, 2),
        nn.ReLU(),
        nn.Conv2d(24, 32, 3, 2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 196, 5),
    )
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(EPOCHS):
        for images, grade in loader:
            loss = nn.functional.cross_entropy(model(images), grade)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
