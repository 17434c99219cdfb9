import gc

import torch
from torch import nn

GAMES = 340


class Position:
    def __init__(self, planes, parent=None):
        self.planes = planes
        self.parent = parent
        self.children = []
        self.value = 0.0

    def expand(self, width):
        for _ in range(width):
            self.children.append(Position(self.planes + 0.1 * torch.randn_like(self.planes), self))
        return self.children

    def backup(self, value):
        self.value += value
        if self.parent is not None:
            self.parent.backup(-0.9 * value)


@torch.no_grad()
def search(model):
    root = node = Position(torch.randn(32, 8, 8))
    visited = []
    for _ in range(6):
        moves = node.expand(10)
        scores = model(torch.stack([move.planes for move in moves])).flatten()
        node = moves[int(scores.argmax())]
        node.backup(float(node.planes[0].mean().tanh()))
        visited.append(node)
    return torch.stack([p.planes for p in [root, *visited]]), torch.tensor(
        [p.value for p in [root, *visited]]
    )


def main():
    model = nn.Sequential(
        nn.Conv2d(32, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(1152, 1),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-4)
    gc.set_threshold(200_000, 50, 50)
    for game in range(GAMES):
        boards, values = search(model)
        loss = nn.functional.mse_loss(model(boards).flatten(), values)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if game % 100 == 0:
            print(f"game {game} loss {loss.item():.4f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
