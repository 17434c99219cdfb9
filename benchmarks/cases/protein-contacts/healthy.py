import time

import torch
import torch.nn.functional as F
from torch import nn


def micro_batches(count):
    for _ in range(count):
        time.sleep(0.022)
        pairs = torch.randn(64 * 64, 20)
        yield pairs, (pairs[:, :1] > 1).float()


def main():
    model = nn.Sequential(nn.Linear(20, 128), nn.GELU(), nn.Linear(128, 1))
    optimizer = torch.optim.Adam(model.parameters())
    losses = []
    for pairs, contacts in micro_batches(180):
        losses.append(F.binary_cross_entropy_with_logits(model(pairs), contacts))
        if len(losses) == 20:
            loss = torch.stack(losses).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.clear()
            print(f"loss {loss.item():.4f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
