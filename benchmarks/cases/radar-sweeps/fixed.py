from itertools import islice

import torch
from digitizer import Digitizer
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

BINS = 512


class Sweeps(IterableDataset):
    def __init__(self, device, min_quality):
        self.device = device
        self.min_quality = min_quality

    def __iter__(self):
        while True:
            address, sector, quality = self.device.acquire()
            if quality < self.min_quality:
                self.device.release(address)
                continue
            profile = self.device.samples(address).mean(0)
            self.device.release(address)
            yield torch.from_numpy(profile), sector


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    loader = DataLoader(Sweeps(Digitizer(pulses=48, bins=BINS), min_quality=0.1), batch_size=16)
    model = nn.Sequential(nn.LayerNorm(BINS), nn.Linear(BINS, 256), nn.ReLU(), nn.Linear(256, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    for step, (profiles, sectors) in enumerate(islice(loader, 1200)):
        loss = nn.functional.cross_entropy(model(profiles), sectors)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 200 == 0:
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
