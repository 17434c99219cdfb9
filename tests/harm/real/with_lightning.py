"""Trains with Lightning, on batches that workers augment. Argument: steps."""

import logging
import sys
import warnings

import lightning
import torch
from scaffold import digest, job
from torch import nn
from torch.utils.data import DataLoader


class Pictures:
    def __init__(self, count):
        self.pictures = torch.randn(count, 3, 32, 32)

    def __len__(self):
        return len(self.pictures)

    def __getitem__(self, index):
        return self.pictures[index] + 0.1 * torch.randn(3, 32, 32), index % 10


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            *(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3, stride=2), nn.ReLU()),
            *(nn.Flatten(), nn.Dropout(0.1), nn.Linear(32 * 14 * 14, 10)),
        )
        self.losses = []

    def training_step(self, batch, index):
        loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.losses.append(loss.item())
        return loss

    def validation_step(self, batch, index):
        self.training_step(batch, index)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def main():
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", ".*worker")  # how many are advised depends on the machine
    lightning.seed_everything(0, workers=True)
    model = Classifier()
    trainer = lightning.Trainer(
        max_steps=int(sys.argv[1]),
        accelerator="cpu",
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    training = DataLoader(Pictures(25 * 32), 32, shuffle=True, num_workers=2)  # new workers for each epoch
    trainer.fit(model, training, DataLoader(Pictures(64), 32, num_workers=1, persistent_workers=True))
    print("weights", digest(model.state_dict().values()), "losses", digest([torch.tensor(model.losses)]))


if __name__ == "__main__":
    with job():
        main()
