import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from board import Board
from torch import nn

plt.switch_backend("Agg")
plt.rcParams.update({"figure.dpi": 120, "figure.max_open_warning": 0})


def preview(board, codes, groups, step):
    figure, axes = plt.subplots(figsize=(8, 6))
    axes.scatter(codes[:, 0], codes[:, 1], c=groups, s=8)
    axes.set_title(f"Latent space at step {step}")
    board.add_figure("latent", figure, step)
    plt.close(figure)


def train(board):
    groups = torch.randint(6, (2000,))
    points = torch.randn(6, 64)[groups] + 0.4 * torch.randn(2000, 64)
    encoder = nn.Sequential(nn.Linear(64, 256), nn.SiLU(), nn.Linear(256, 2))
    decoder = nn.Sequential(nn.Linear(2, 256), nn.SiLU(), nn.Linear(256, 64))
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()])
    for step in range(1500):
        batch = points[torch.randint(len(points), (256,))]
        loss = nn.functional.mse_loss(decoder(encoder(batch)), batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 30 == 0:
            board.add_scalar("loss", loss.item(), step)
            preview(board, encoder(points[:300]).detach().numpy(), groups[:300].numpy(), step)
    print(f"final loss {loss.item():.4f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as directory:
        train(Board(Path(directory)))
