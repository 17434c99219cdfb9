import collections
import random

import torch

counts = collections.Counter()
for _ in range(1_500_000):
    counts.update(random.choices(range(5000), k=40))
embedding = torch.nn.Embedding(len(counts), 16)
for batch in torch.utils.data.DataLoader(torch.tensor(list(counts)), 256):
    embedding(batch).sum().backward()
