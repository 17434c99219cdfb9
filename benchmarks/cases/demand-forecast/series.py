import torch
from torch.utils.data import DataLoader, TensorDataset

CONTEXT = 96
HORIZON = 24


def make_loaders(train=1536, valid=512):
    hours = torch.arange(train + valid + CONTEXT + HORIZON - 1)
    demand = torch.sin(hours / 3.82) + 0.5 * torch.sin(hours / 26.7) + 0.1 * torch.randn(len(hours))
    past, future = demand.unfold(0, CONTEXT + HORIZON, 1).split([CONTEXT, HORIZON], dim=1)
    return (
        DataLoader(TensorDataset(past[:train], future[:train]), batch_size=64, shuffle=True),
        DataLoader(TensorDataset(past[train:], future[train:]), batch_size=128),
    )
