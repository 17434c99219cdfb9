import torch
from torch import nn


class FrozenFeatures:
    def __init__(self, load):
        self.load = load
        self.backbone = nn.Sequential(
            nn.Conv2d(3, 48, 3, 1, 1), nn.ReLU(), nn.Conv2d(48, 48, 3, 2, 1), nn.ReLU()
        ).eval()
        self.cache = {}

    @torch.no_grad()
    def __call__(self, ids):
        for key in ids:
            if key not in self.cache:
                self.cache[key] = self.backbone(self.load(key)).flatten()
        return torch.stack([self.cache[key] for key in ids])
