"""Compute Grad-CAM heat maps for a stream of synthetic images."""

import torch
from pytorch_grad_cam import GradCAM
from torch import nn

torch.manual_seed(0)
torch.set_num_threads(1)

features = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 32, 3, padding=1))
model = nn.Sequential(nn.BatchNorm2d(3), features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))


def explain(images):
    cam = GradCAM(model, features)
    return cam(images)


for index in range(120):
    heat_maps = explain(torch.rand(2, 3, 64, 64))
    if index % 20 == 0:
        print(f"batch {index}: mean heat {heat_maps.mean():.4f}")
