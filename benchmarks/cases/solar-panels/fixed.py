from dataclasses import dataclass

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

STEPS = 360


class Thermograms(Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        image = torch.randn(3, 56, 56)
        image[:, 20:28, 20:28] += index % 2
        return image, index % 2


@dataclass
class Trainer:
    model: nn.Module
    labelled: DataLoader
    unlabelled: DataLoader

    def __post_init__(self):
        self.optimizer = torch.optim.Adam(self.model.parameters())
        self.pool = (batch for _ in range(STEPS) for batch in self.unlabelled)

    def fit(self):
        for step, (images, labels) in enumerate(self.labelled):
            extra, _ = next(self.pool)
            loss = nn.functional.cross_entropy(self.model(images), labels)
            loss = loss + 0.1 * nn.functional.mse_loss(self.model(extra), self.model(extra.flip(3)))
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            if step % 80 == 0:
                print(f"step {step} loss {loss.item():.3f}")


def main():
    model = nn.Sequential(
        nn.Conv2d(3, 16, 5, 2),
        nn.ReLU(),
        nn.Conv2d(16, 16, 3, 2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * 144, 2),
    )
    labelled = DataLoader(Thermograms(STEPS * 8), batch_size=8, shuffle=True)
    unlabelled = DataLoader(Thermograms(200_000), batch_size=16)
    Trainer(model, labelled, unlabelled).fit()


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
