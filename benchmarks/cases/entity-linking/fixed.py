import time

import numpy as np
import torch
import torch.nn.functional as F
from schema import read_mentions
from torch import nn
from torch.utils.data import DataLoader, Dataset


class LinkingSet(Dataset):
    def __init__(self, count):
        self.mentions = np.array([[m.entity, *m.context] for m in read_mentions(count)], dtype=np.int32)

    def __len__(self):
        return len(self.mentions)

    def __getitem__(self, index):
        mention = self.mentions[index]
        return mention[1:].astype(np.int64) % 4096, int(mention[0])


def main():
    loader = DataLoader(LinkingSet(90_000), batch_size=500, num_workers=2, persistent_workers=True)
    model = nn.Sequential(nn.EmbeddingBag(4096, 32), nn.Linear(32, 16))
    optimizer = torch.optim.Adam(model.parameters())
    for step, (tokens, entity) in enumerate(loader):
        loss = F.cross_entropy(model(tokens), entity)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(0.02)
        if step % 40 == 0:
            print(f"step {step} loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
