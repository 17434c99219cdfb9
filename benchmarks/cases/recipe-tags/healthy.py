import time

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def bootstrap(frame, rounds):
    scores = [
        frame.sample(frac=1, replace=True, random_state=i).groupby("cuisine")["hit"].mean().mean()
        for i in range(rounds)
    ]
    return np.percentile(scores, [2.5, 97.5])


def main():
    ingredients = torch.randint(3000, (60_000, 12))
    cuisine = ingredients[:, 0] % 10
    train = TensorDataset(ingredients[:12_000], cuisine[:12_000])
    loader = DataLoader(train, batch_size=96, shuffle=True, num_workers=2, persistent_workers=True)
    model = nn.Sequential(nn.EmbeddingBag(3000, 96), nn.Linear(96, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(3):
        started = time.monotonic()
        for items, labels in loader:
            loss = nn.functional.cross_entropy(model(items), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if epoch == 1:
            with torch.no_grad():
                hits = model(ingredients[12_000:]).argmax(1) == cuisine[12_000:]
            print(
                "accuracy interval",
                bootstrap(pd.DataFrame({"cuisine": cuisine[12_000:].numpy(), "hit": hits.numpy()}), 1600),
            )
        print(f"epoch {epoch} loss {loss.item():.3f} in {time.monotonic() - started:.1f} s")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
