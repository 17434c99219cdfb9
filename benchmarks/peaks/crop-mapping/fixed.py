import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)

BANDS, CROPS = 12, 9
WORKERS = 1


class Scenes(Dataset):
    def __len__(self):
        return 12 * 40

    def __getitem__(self, index):
        rng = np.random.default_rng(index)
        return {"bands": rng.random((BANDS, 128, 128), dtype=np.float32), "crop": index % CROPS}


def build_model():
    return nn.Sequential(
        nn.Conv2d(BANDS, 32, 3, 2, 1),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3, 1, 1),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, CROPS),
    )


def main():
    model = build_model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    loader = DataLoader(Scenes(), batch_size=12, shuffle=True, num_workers=WORKERS)
    for step, batch in enumerate(loader):
        loss = nn.functional.cross_entropy(model(batch["bands"]), batch["crop"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step} loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
