import random
import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


def shuffled(items, size):
    pool = []
    for item in items:
        pool.append(item)
        if len(pool) >= size:
            yield pool.pop(random.randrange(len(pool)))
    while pool:
        yield pool.pop(random.randrange(len(pool)))


class Tracks(torch.utils.data.IterableDataset):
    def decode(self):
        for index in range(400):
            time.sleep(0.002)
            yield torch.rand(96, 640), index % 10

    def __iter__(self):
        for mel, genre in shuffled(self.decode(), 200):
            time.sleep(0.001)
            yield mel.mean(1), genre


def main():
    loader = DataLoader(Tracks(), batch_size=16, num_workers=2, persistent_workers=True)
    model = nn.Sequential(nn.Linear(96, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(4):
        for mel, genre in loader:
            loss = F.cross_entropy(model(mel), genre)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
