import time

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

SHARDS = 4


def fetch(shard):
    time.sleep(3.2 if shard >= 2 else 1.0)
    features = torch.randn(1600, 512, generator=torch.Generator().manual_seed(shard))
    return features, features[:, :9].argmax(1)


class Collection(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        for shard in range(worker.id, SHARDS, worker.num_workers):
            yield from zip(*fetch(shard), strict=True)


def main():
    model = nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 9))
    optimizer = torch.optim.Adam(model.parameters())
    for step, (features, period) in enumerate(DataLoader(Collection(), batch_size=32, num_workers=2)):
        loss = nn.functional.cross_entropy(model(features), period)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 40 == 0:
            print(f"step {step} loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
