import torch
from torch.utils.data import TensorDataset


def render_textures(count, size):
    labels = torch.arange(count) % 4
    waves = torch.sin(torch.linspace(0, 12, size) * (labels[:, None] + 1))
    return TensorDataset(torch.randn(count, 3, size, size).add_(waves[:, None, None, :]), labels)
