from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset

EPOCHS = 5


def read_band(scene, band):
    coarse = np.random.default_rng([scene, band]).random((12, 12), dtype=np.float32)
    return np.asarray(Image.fromarray(coarse).resize((64, 64), Image.Resampling.BICUBIC))


class Scenes(Dataset):
    def __init__(self, count):
        self.count = count
        self.readers = ThreadPoolExecutor(max_workers=1)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        bands = np.stack(list(self.readers.map(partial(read_band, index), range(3))))
        return torch.from_numpy(bands), torch.from_numpy(bands[:1] > bands[1:2]).float()


@torch.no_grad()
def preview(model, scenes, path):
    bands, _ = scenes[0]
    mask = model(bands[None])[0, 0].sigmoid()
    Image.fromarray((mask * 255).byte().numpy()).save(path)


def main():
    scenes = Scenes(400)
    loader = DataLoader(scenes, batch_size=16, shuffle=True, num_workers=2)
    model = nn.Sequential(nn.Conv2d(3, 12, 3, padding=1), nn.ReLU(), nn.Conv2d(12, 1, 3, padding=1))
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    for epoch in range(EPOCHS):
        for bands, smoke in loader:
            loss = nn.functional.binary_cross_entropy_with_logits(model(bands), smoke)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.3f}", flush=True)
        if epoch % 2 == 1:
            preview(model, Scenes(1), f"epoch-{epoch}.png")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
