import tempfile
from contextlib import closing
from pathlib import Path

import torch
from saver import Saver
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

ITEMS = 150_000


def train(saver):
    baskets = torch.randint(ITEMS, (12_000, 12))
    loader = DataLoader(TensorDataset(baskets, baskets[:, 0] % 8), batch_size=64, shuffle=True, num_workers=2)
    model = nn.Sequential(
        nn.EmbeddingBag(ITEMS, 64, sparse=True), nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 8)
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for epoch in range(7):
        for items, segments in loader:
            loss = nn.functional.cross_entropy(model(items), segments)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        saver.submit(model=model, optimizer=optimizer)
        print(f"epoch {epoch} loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as directory, closing(Saver(Path(directory) / "last.pt")) as saver:
        train(saver)
