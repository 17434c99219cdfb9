import json

import numpy as np
import torch
from corpus import BUCKETS, TOPICS, encode, read_annotations
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Captions(Dataset):
    def __init__(self, annotations):
        self.annotations = np.fromiter(map(json.dumps, annotations), dtype="S160")

    def __len__(self):
        return len(self.annotations)

    def __getitem__(self, index):
        entry = json.loads(self.annotations[index])
        return encode(entry["caption"]), entry["topic"]


def collate(samples):
    tokens, topics = zip(*samples, strict=True)
    return torch.tensor(tokens), torch.tensor(topics)


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    annotations = read_annotations(330_000)
    loader = DataLoader(
        Captions(annotations), batch_size=128, shuffle=True, num_workers=2, collate_fn=collate
    )
    model = nn.Sequential(nn.EmbeddingBag(BUCKETS, 64), nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, TOPICS))
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    for step, (tokens, topics) in enumerate(loader, 1):
        loss = nn.functional.cross_entropy(model(tokens), topics)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 200 == 0:
            print(f"step {step} loss {loss.item():.4f}")
        if step == 1000:
            break


if __name__ == "__main__":
    main()
