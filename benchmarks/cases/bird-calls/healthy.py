import time
from collections import OrderedDict

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Calls(Dataset):
    def __init__(self, capacity=160):
        self.capacity = capacity
        self.cache = OrderedDict()

    def __len__(self):
        return 500

    def spectrogram(self, index):
        if index not in self.cache:
            self.cache[index] = np.random.default_rng(index).random((128, 640), dtype=np.float32)
            if len(self.cache) > self.capacity:
                self.cache.popitem(last=False)
        self.cache.move_to_end(index)
        return self.cache[index]

    def __getitem__(self, index):
        time.sleep(0.006)
        return self.spectrogram(index).mean(1), index % 12


def main():
    loader = DataLoader(Calls(), batch_size=10, shuffle=True, num_workers=2, persistent_workers=True)
    model = nn.Linear(128, 12)
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(3):
        for spectrum, species in loader:
            loss = F.cross_entropy(model(spectrum), species)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
