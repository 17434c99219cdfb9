import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from torch import nn

EPOCHS = 36


def report(observed, predicted, path):
    figure, axes = plt.subplots(figsize=(12, 6), dpi=150)
    axes.plot(observed, label="observed")
    axes.plot(predicted, label="predicted")
    axes.set(xlabel="hour", ylabel="level (m)")
    figure.savefig(path)


def main():
    plt.switch_backend("agg")
    hours = torch.arange(4000.0)
    level = torch.sin(hours * 0.506) + 0.4 * torch.sin(hours * 0.524) + 0.1 * torch.randn(4000)
    windows = level.unfold(0, 73, 1)
    past, future = windows[:, :72], windows[:, 72:]
    model = nn.Sequential(nn.Linear(72, 128), nn.ReLU(), nn.Linear(128, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-4)
    with tempfile.TemporaryDirectory() as directory:
        for epoch in range(EPOCHS):
            for rows in torch.randperm(3600).split(64):
                loss = nn.functional.mse_loss(model(past[rows]), future[rows])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            with torch.no_grad():
                predicted = model(past[3600:])
            report(future[3600:].numpy(), predicted.numpy(), Path(directory) / f"epoch{epoch}.jpg")
            print(f"epoch {epoch} loss {loss.item():.4f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
