from functools import partial

import torch
import torch.nn.functional as F
from engine import IoU, Trainer
from torch import nn


def scenes(count):
    for _ in range(count):
        terrain = F.interpolate(torch.randn(8, 1, 6, 6), size=64, mode="bilinear")
        yield terrain + 0.3 * torch.randn(8, 3, 64, 64), (terrain > 0.3).float()


class Roads(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Conv2d(3, 16, 3, 2, 1),
            nn.ReLU(),
            nn.Conv2d(16, 16, 3, 1, 1),
            nn.ReLU(),
            nn.Conv2d(16, 4, 1),
            nn.PixelShuffle(2),
        )
        self.train_iou = IoU()
        self.valid_iou = IoU()

    def configure_optimizer(self):
        return torch.optim.Adam(self.parameters(), lr=3e-3)

    def training_step(self, batch):
        images, masks = batch
        logits = self.net(images)
        self.train_iou.update(logits, masks)
        return F.binary_cross_entropy_with_logits(logits, masks)

    def validation_step(self, batch):
        images, masks = batch
        self.valid_iou.update(self.net(images), masks)

    def on_epoch_end(self, epoch):
        print(f"epoch {epoch} train {self.train_iou.compute():.3f} valid {self.valid_iou.compute():.3f}")
        self.valid_iou.reset()


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    Trainer(epochs=14).fit(Roads(), partial(scenes, 45), partial(scenes, 15))
