import queue
import threading
from itertools import islice

import torch
from torch import nn

ROUNDS = 90


def batches(features, seats):
    for rows in torch.randperm(len(features)).split(128):
        yield features[rows], seats[rows]


def read_ahead(source):
    ready = queue.Queue(maxsize=2)

    def fill():
        for batch in source:
            ready.put(batch)
        ready.put(None)

    threading.Thread(target=fill, daemon=True).start()
    while (batch := ready.get()) is not None:
        yield batch


@torch.no_grad()
def spot_check(model, features, seats):
    sample = islice(read_ahead(batches(features, seats)), 4)
    return sum((model(x) - y).abs().mean().item() for x, y in sample) / 4


def main():
    features = torch.randn(5120, 48)
    seats = features[:, :6].sum(1, keepdim=True).abs()
    model = nn.Sequential(nn.Linear(48, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for index in range(ROUNDS):
        for x, y in read_ahead(batches(features[:2560], seats[:2560])):
            loss = nn.functional.smooth_l1_loss(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"round {index} error {spot_check(model, features[2560:], seats[2560:]):.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
