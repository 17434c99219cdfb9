from dataclasses import dataclass

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

torch.set_num_threads(1)


@dataclass(frozen=True)
class Settings:
    photos: int = 39
    batch_size: int = 1
    num_workers: int = 3
    prefetch_factor: int = 12


class TrapPhotos(IterableDataset):
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        worker = get_worker_info()
        for number in range(worker.id, self.count, worker.num_workers):
            thumbnail = torch.rand(3, 96, 120)
            yield {"id": number, "pixels": thumbnail.repeat(1, 16, 16)}


def make_loader(settings):
    return DataLoader(
        TrapPhotos(settings.photos),
        batch_size=settings.batch_size,
        num_workers=settings.num_workers,
        prefetch_factor=settings.prefetch_factor,
    )


@torch.inference_mode()
def count_moths(detector, settings):
    counts = {}
    loader = make_loader(settings)
    for batch in loader:
        heat = detector(batch["pixels"]).sigmoid()
        found = (heat > 0.6).sum(dim=(1, 2, 3))
        counts.update(zip(batch["id"].tolist(), found.tolist(), strict=True))
    return counts


if __name__ == "__main__":
    detector = nn.Sequential(
        nn.Conv2d(3, 32, 8, 8),
        nn.ReLU(),
        nn.Conv2d(32, 48, 5, 1, 2),
        nn.ReLU(),
        nn.Conv2d(48, 48, 5, 1, 2),
        nn.ReLU(),
        nn.Conv2d(48, 1, 1),
    ).eval()
    counts = count_moths(detector, Settings())
    print(f"{sum(counts.values())} moths in {len(counts)} photos")
