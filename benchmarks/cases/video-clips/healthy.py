import random

import torch
from decoding import VideoReader
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Clips(Dataset):
    def __init__(self, videos):
        self.videos = videos
        self.reader = VideoReader(budget=60_000_000)

    def __len__(self):
        return self.videos

    def __getitem__(self, video):
        start = random.randrange(20)
        clip = torch.from_numpy(self.reader.frames(video)[start : start + 4])
        return clip.permute(0, 3, 1, 2).flatten(0, 1) / 255, video % 3


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    loader = DataLoader(Clips(2400), batch_size=16, shuffle=True, num_workers=2, persistent_workers=True)
    model = nn.Sequential(
        nn.Conv2d(12, 32, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 3)
    )
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(3):
        for clips, actions in loader:
            loss = nn.functional.cross_entropy(model(clips), actions)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
