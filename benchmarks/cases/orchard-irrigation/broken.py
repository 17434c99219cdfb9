import logging
import tempfile
from pathlib import Path

import torch
from torch import nn

PLOTS = 300


def plot_log(directory, plot):
    log = logging.getLogger(f"orchard.plot{plot}")
    log.setLevel(logging.INFO)
    log.addHandler(logging.FileHandler(directory / f"plot{plot}.log"))
    return log


def adapt(model, optimizer, log):
    weather = torch.randn(256, 32)
    moisture = weather[:, :4].mean(1, keepdim=True) + 0.1 * torch.randn(1)
    for step in range(12):
        loss = nn.functional.mse_loss(model(weather), moisture)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        log.info("step %d loss %.4f", step, loss.item())
    return loss.item()


def main():
    model = nn.Sequential(nn.Linear(32, 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    with tempfile.TemporaryDirectory() as directory:
        for plot in range(PLOTS):
            log = plot_log(Path(directory), plot)
            loss = adapt(model, optimizer, log)
            if plot % 25 == 0:
                print(f"plot {plot} loss {loss:.4f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
