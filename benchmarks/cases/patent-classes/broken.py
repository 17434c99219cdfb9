from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

FILINGS, LENGTH, VOCAB = 30000, 192, 8000


@dataclass
class Corpus:
    claims: list
    sections: np.ndarray


def load_corpus():
    rng = np.random.default_rng(0)
    ids = rng.integers(300, VOCAB, (FILINGS, LENGTH), dtype=np.int32)
    claims = [row.tolist() for row in ids]
    return Corpus(claims, ids[:, 0].astype(np.int64) % 8)


class Filings(Dataset):
    def __init__(self, corpus):
        self.corpus = corpus

    def __len__(self):
        return len(self.corpus.sections)

    def __getitem__(self, index):
        tokens = torch.tensor(self.corpus.claims[index], dtype=torch.long)
        return tokens * (torch.rand(LENGTH) > 0.1), self.corpus.sections[index]


def main():
    loader = DataLoader(Filings(load_corpus()), batch_size=64, shuffle=True, num_workers=2)
    model = nn.Sequential(
        nn.EmbeddingBag(VOCAB, 24, padding_idx=0), nn.Linear(24, 64), nn.ReLU(), nn.Linear(64, 8)
    )
    optimizer = torch.optim.Adam(model.parameters())
    for step, (tokens, section) in enumerate(loader):
        loss = nn.functional.cross_entropy(model(tokens), section)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step} loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
