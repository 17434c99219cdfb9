import time

import torch
import torch.nn.functional as F
from meters import Scoreboard
from torch import nn


def windows(count, size):
    for _ in range(count):
        time.sleep(0.02)
        speeds = torch.rand(size, 48)
        yield speeds, speeds.pow(3).mean(1, keepdim=True)


def validate(model, board, epoch):
    model.eval()
    for speeds, power in windows(6, 1024):
        board.log(epoch, val=F.l1_loss(model(speeds), power))
    model.train()


def main():
    model = nn.Sequential(nn.Linear(48, 256), nn.GELU(), nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 1))
    optimizer = torch.optim.AdamW(model.parameters())
    board = Scoreboard()
    for epoch in range(10):
        for speeds, power in windows(14, 128):
            loss = F.mse_loss(model(speeds), power)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            board.log(epoch, train=loss.item())
        validate(model, board, epoch)
        print(f"epoch {epoch} val {board.mean('val', epoch):.4f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
