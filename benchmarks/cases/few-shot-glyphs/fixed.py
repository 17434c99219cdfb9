import time

import torch
import torch.nn.functional as F
from torch import nn


class Episode:
    def __init__(self, ways, shots):
        self.ways = ways
        self.images = torch.rand(ways, shots, 1, 112, 112)

    @property
    def views(self):
        return self.support, self.query

    def support(self):
        return self.images[:, 1:].flatten(0, 1)

    def query(self):
        return self.images[:, 0]


def episodes(count):
    for _ in range(count):
        time.sleep(0.045)
        yield Episode(8, 8)


def main():
    model = nn.Sequential(nn.AvgPool2d(8), nn.Flatten(), nn.Linear(196, 64))
    optimizer = torch.optim.Adam(model.parameters())
    for step, episode in enumerate(episodes(90)):
        support, query = (model(view()) for view in episode.views)
        centres = support.view(episode.ways, -1, 64).mean(1)
        loss = F.cross_entropy(-torch.cdist(query, centres), torch.arange(episode.ways))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 15 == 0:
            print(f"episode {step} loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
