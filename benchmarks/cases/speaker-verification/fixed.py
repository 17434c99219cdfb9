import random
import time

import numpy as np
import torch
import torch.nn.functional as F
from dsp import change_speed
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Utterances(Dataset):
    def __len__(self):
        return 200

    def __getitem__(self, index):
        frames = np.random.default_rng(index).standard_normal((12, 256), dtype=np.float32)
        speed = random.choice((0.9, 1.0, 1.1))
        time.sleep(0.009)
        return change_speed(frames, speed), index % 20


def main():
    loader = DataLoader(Utterances(), batch_size=8, shuffle=True, num_workers=2, persistent_workers=True)
    model = nn.Sequential(
        nn.Conv1d(12, 16, 5), nn.ReLU(), nn.AdaptiveAvgPool1d(4), nn.Flatten(), nn.Linear(64, 20)
    )
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(5):
        for audio, speaker in loader:
            loss = F.cross_entropy(model(audio), speaker)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
