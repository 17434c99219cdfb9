import random

import cv2
import torch
from mosaic import Mosaic, Refraction
from torch import nn
from torch.utils.data import DataLoader, Dataset

EPOCHS = 4


class Survey(Dataset):
    def __init__(self):
        self.mosaic = Mosaic()

    def __len__(self):
        return 800

    def __getitem__(self, index):
        depth = random.uniform(2, 12)
        image = self.mosaic.quadrat(index * 37 % 672, index * 91 % 672, Refraction.for_depth(depth))
        return torch.from_numpy(image).permute(2, 0, 1), int(image.mean((0, 1)).argmax())


def main():
    cv2.setNumThreads(0)
    loader = DataLoader(Survey(), batch_size=16, shuffle=True, num_workers=2, persistent_workers=True)
    model = nn.Sequential(
        nn.Conv2d(3, 12, 4, 4),
        nn.ReLU(),
        nn.Conv2d(12, 32, 3, 2),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, 3),
    )
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(EPOCHS):
        for images, cover in loader:
            loss = nn.functional.cross_entropy(model(images), cover)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
