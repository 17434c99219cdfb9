import torch
from torch.utils.data import Dataset

CLASSES = 10
PIXELS = 256


class Glyphs(Dataset):
    def __init__(self, count, noise):
        self.count = count
        self.noise = noise
        self.shapes = torch.randn(CLASSES, PIXELS, generator=torch.Generator().manual_seed(0))

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        label = index % CLASSES
        return self.shapes[label] + self.noise * torch.randn(PIXELS), label
