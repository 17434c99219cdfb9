import tempfile
import time
from pathlib import Path

import h5py
import matplotlib.pyplot as plt
import torch
import torch.nn.functional as F
from feed import prefetch
from torch import nn


def blocks(path):
    with h5py.File(path) as file:
        for index in range(40):
            yield torch.from_numpy(file["rain"][index % 8])


def plot(curve, path):
    figure, axes = plt.subplots(figsize=(4, 3))
    axes.plot(curve)
    figure.savefig(path)
    plt.close(figure)


def main():
    plt.switch_backend("agg")
    model = nn.Linear(256, 1)
    optimizer = torch.optim.Adam(model.parameters())
    curve = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with h5py.File(folder / "gauges.h5", "w") as file:
            file["rain"] = torch.rand(8, 3000, 256).numpy()
        for epoch in range(5):
            for rain in prefetch(blocks(folder / "gauges.h5"), 24):
                loss = F.mse_loss(model(rain), rain.mean(1, keepdim=True))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                curve.append(loss.item())
                time.sleep(0.02)
            plot(curve, folder / f"{epoch}.png")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
