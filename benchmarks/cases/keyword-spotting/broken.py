import augment
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

RATE = 8000
KEYWORDS = 8


class Utterances(IterableDataset):
    def __init__(self, per_worker, transform):
        self.per_worker = per_worker
        self.transform = transform

    def __iter__(self):
        rng = np.random.default_rng(get_worker_info().id)
        seconds = np.arange(RATE, dtype=np.float32) / RATE
        for _ in range(self.per_worker):
            word = int(rng.integers(KEYWORDS))
            clip = np.sin(2 * np.pi * 300 * (word + 1) * seconds) + rng.standard_normal(
                RATE, dtype=np.float32
            )
            yield self.transform(clip), word


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    transform = augment.Pipeline(
        augment.Gain(),
        augment.MixBackground(level=0.2),
        augment.LogSpectrum(),
    )
    loader = DataLoader(Utterances(2800, transform), batch_size=16, num_workers=2)
    model = nn.Sequential(
        nn.Conv1d(81, 128, 5),
        nn.ReLU(),
        nn.Conv1d(128, 128, 5),
        nn.ReLU(),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
        nn.Linear(128, KEYWORDS),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-4)
    for step, (spectra, words) in enumerate(loader):
        loss = nn.functional.cross_entropy(model(spectra), words)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 50 == 0:
            print(f"step {step} loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
