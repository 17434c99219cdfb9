from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)


@dataclass
class Config:
    queries: int = 100
    input_size: int = 128
    photo_size: tuple = (1500, 2000)
    epochs: int = 2
    steps: int = 25


class MaskModel(nn.Module):
    def __init__(self, queries):
        super().__init__()
        self.pixels = nn.Sequential(nn.Conv2d(3, 32, 3, 2, 1), nn.GELU(), nn.Conv2d(32, 32, 3, 2, 1))
        self.queries = nn.Parameter(0.1 * torch.randn(queries, 32))

    def forward(self, images):
        return torch.einsum("qc,bchw->bqhw", self.queries, self.pixels(images))


class Engine:
    def __init__(self, config):
        self.config = config
        self.model = MaskModel(config.queries)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-3)

    def images(self, count):
        return torch.rand(count, 3, self.config.input_size, self.config.input_size)

    def train_epoch(self):
        self.model.train()
        for _ in range(self.config.steps):
            predicted = self.model(self.images(4))
            loss = F.binary_cross_entropy_with_logits(predicted, torch.rand_like(predicted).round())
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        return loss.item()

    def mask_areas(self, masks):
        full_size = F.interpolate(masks[:, None], size=self.config.photo_size, mode="bilinear")
        return full_size.gt_(0).sum(dim=(1, 2, 3))

    @torch.no_grad()
    def validate(self):
        self.model.eval()
        masks = self.model(self.images(1))[0]
        areas = torch.cat([self.mask_areas(part) for part in masks.split(10)])
        return areas.mean().item()

    def run(self):
        for epoch in range(self.config.epochs):
            loss = self.train_epoch()
            print(f"epoch {epoch} loss {loss:.4f} mean area {self.validate():.0f}")


if __name__ == "__main__":
    Engine(Config()).run()
