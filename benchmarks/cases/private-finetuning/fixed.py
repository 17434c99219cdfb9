import time

import torch
import torch.nn.functional as F
from privacy import noisy_gradients
from torch import nn


def local_round(model, optimizer):
    with noisy_gradients(model[2], 1e-4) as handle, handle:
        x = torch.randn(32, 64)
        loss = F.cross_entropy(model(x), x[:, :10].argmax(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


def main():
    model = nn.Sequential(nn.Linear(64, 768), nn.ReLU(), nn.Linear(768, 768), nn.ReLU(), nn.Linear(768, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
    for client in range(56):
        time.sleep(0.07)
        loss = local_round(model, optimizer)
        if client % 10 == 0:
            print(f"client {client} loss {loss:.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
