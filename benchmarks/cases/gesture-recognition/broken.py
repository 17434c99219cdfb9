import time
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Gestures(Dataset):
    def __len__(self):
        return 800

    def __getitem__(self, index):
        time.sleep(0.003)
        return {"motion": torch.randn(60) + index % 7, "label": index % 7}


@dataclass
class Confusion:
    targets: list = field(default_factory=list)
    guesses: list = field(default_factory=list)

    def update(self, batch, logits):
        self.targets.append(batch["label"])
        self.guesses.extend(logits.argmax(1).tolist())

    def accuracy(self):
        return (torch.cat(self.targets) == torch.tensor(self.guesses)).float().mean().item()


def main():
    loader = DataLoader(Gestures(), batch_size=4, shuffle=True, num_workers=2)
    model = nn.Sequential(nn.Linear(60, 64), nn.ReLU(), nn.Linear(64, 7))
    optimizer = torch.optim.Adam(model.parameters())
    confusion = Confusion()
    for epoch in range(3):
        for batch in loader:
            logits = model(batch["motion"])
            loss = F.cross_entropy(logits, batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            confusion.update(batch, logits)
        print(f"epoch {epoch} running accuracy {confusion.accuracy():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
