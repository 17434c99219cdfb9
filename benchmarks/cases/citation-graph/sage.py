import torch
from torch import nn


class MeanAggregator(nn.Module):
    def __init__(self, features, classes, width=128):
        super().__init__()
        self.register_buffer("features", features)
        self.embed = nn.Sequential(nn.Linear(features.shape[1], width), nn.ReLU())
        self.head = nn.Linear(2 * width, classes)

    def forward(self, nodes, neighbours):
        own = self.embed(self.features[nodes])
        context = self.embed(self.features[neighbours]).mean(1)
        return self.head(torch.cat([own, context], dim=1))
