import torch
from torch import nn

torch.set_num_threads(1)


class Warp(nn.Module):
    def __init__(self):
        super().__init__()
        self.offset = nn.Sequential(nn.Linear(3, 32), nn.Tanh(), nn.Linear(32, 3))

    def forward(self, points):
        return points + 0.1 * self.offset(points)


def load_scan(points, radius):
    return radius * nn.functional.normalize(torch.randn(points, 3), dim=1)


def chamfer(moved, fixed):
    distances = torch.cdist(moved, fixed)
    return distances.min(dim=1).values.mean() + distances.min(dim=0).values.mean()


def register(source, target, iterations=40):
    warp = Warp()
    optimizer = torch.optim.Adam(warp.parameters(), lr=1e-2)
    for iteration in range(iterations):
        optimizer.zero_grad()
        some, others = torch.randint(len(source), (2048,)), torch.randint(len(target), (2048,))
        loss = chamfer(warp(source[some]), target[others])
        loss.backward()
        optimizer.step()
        if iteration % 10 == 0:
            print(f"iteration {iteration}: {loss.item():.5f}")
    return warp


if __name__ == "__main__":
    register(load_scan(300_000, 1.0), load_scan(300_000, 1.2))
