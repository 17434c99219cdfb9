import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)


class GoodParts(Dataset):
    def __len__(self):
        return 448

    def __getitem__(self, index):
        return torch.rand(3, 128, 128)


class Inspector:
    def __init__(self):
        self.extractor = nn.Sequential(
            nn.Conv2d(3, 32, 3, 2, 1), nn.ReLU(), nn.Conv2d(32, 256, 3, 2, 1), nn.AvgPool2d(3, 1, 1)
        ).eval()
        self.memory_bank = None

    @torch.no_grad()
    def patches(self, images):
        return self.extractor(images).permute(0, 2, 3, 1).reshape(-1, 256)

    def fit(self, loader):
        self.memory_bank = torch.empty(len(loader.dataset) * 1024, 256)
        for rows, images in zip(self.memory_bank.split(loader.batch_size * 1024), loader, strict=True):
            rows.copy_(self.patches(images))

    def score(self, image):
        probes = self.patches(image[None])[::16]
        nearest = [torch.cdist(probes, part).amin(1) for part in self.memory_bank.split(16_384)]
        return torch.stack(nearest).amin(0).max().item()


if __name__ == "__main__":
    inspector = Inspector()
    inspector.fit(DataLoader(GoodParts(), batch_size=8))
    for part in range(2):
        print(f"part {part}: anomaly score {inspector.score(torch.rand(3, 128, 128)):.3f}")
