import random

import numpy as np
import torch
from sage import MeanAggregator
from torch.utils.data import DataLoader

PAPERS = 120_000


class Graph:
    def __init__(self, adjacency):
        self.adjacency = adjacency

    @classmethod
    def synthetic(cls, nodes, degree):
        links = np.random.default_rng(0).integers(0, nodes, (nodes, degree), dtype=np.int32)
        return cls(links)

    def walk(self, node, length, rng):
        path = []
        for _ in range(length):
            node = int(rng.choice(self.adjacency[node]))
            path.append(node)
        return path


def walk_collator(graph, length):
    def collate(nodes):
        rng = random.Random(nodes[0])
        return torch.tensor(nodes), torch.tensor([graph.walk(node, length, rng) for node in nodes])

    return collate


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    features = torch.randn(PAPERS, 16)
    venues = features[:, :6].argmax(1)
    collate = walk_collator(Graph.synthetic(PAPERS, degree=20), length=4)
    loader = DataLoader(range(PAPERS), batch_size=64, shuffle=True, num_workers=3, collate_fn=collate)
    model = MeanAggregator(features, classes=6)
    optimizer = torch.optim.Adam(model.parameters())
    for step, (nodes, neighbours) in enumerate(loader):
        loss = torch.nn.functional.cross_entropy(model(nodes, neighbours), venues[nodes])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 300 == 0:
            print(f"step {step} loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
