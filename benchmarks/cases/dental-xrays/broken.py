import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

EPOCHS = 6
PATCH = 48


class Radiographs(Dataset):
    def __init__(self):
        self.min_enamel = 0.0

    def __len__(self):
        return 640

    def __getitem__(self, index):
        rng = np.random.default_rng(index)
        film = rng.random((128, 128), dtype=np.float32) * (0.5 if index % 400 == 399 else 1.0)
        patch = self.cut(film, rng)
        while patch.mean() < self.min_enamel:
            patch = self.cut(film, rng)
        clean = torch.from_numpy(patch.copy())[None]
        return clean + 0.1 * torch.randn_like(clean), clean

    @staticmethod
    def cut(film, rng):
        top, left = rng.integers(len(film) - PATCH, size=2)
        return film[top : top + PATCH, left : left + PATCH]


def main():
    films = Radiographs()
    loader = DataLoader(films, batch_size=16, num_workers=2)
    model = nn.Sequential(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 1, 3, padding=1))
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(EPOCHS):
        films.min_enamel = min(0.4, 0.15 * epoch)
        for noisy, clean in loader:
            loss = nn.functional.mse_loss(model(noisy), clean)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.4f}", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
