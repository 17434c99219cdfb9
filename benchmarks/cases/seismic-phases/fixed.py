import queue
import time

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm


class Reader:
    def read(self, index):
        time.sleep(0.008)
        if index % 97 == 96:
            return None
        return np.random.default_rng(index).standard_normal(300, dtype=np.float32)


class Traces(Dataset):
    def __init__(self):
        self.readers = None

    def connect(self):
        self.readers = queue.LifoQueue()
        for _ in range(4):
            self.readers.put(Reader())

    def __len__(self):
        return 1200

    def __getitem__(self, index):
        if self.readers is None:
            self.connect()
        reader = self.readers.get()
        trace = reader.read(index)
        self.readers.put(reader)
        if trace is None:
            return np.zeros(300, dtype=np.float32), 0
        return trace, 1 + index % 2


def main():
    loader = DataLoader(Traces(), batch_size=12, num_workers=2)
    model = nn.Sequential(nn.Linear(300, 64), nn.ReLU(), nn.Linear(64, 3))
    optimizer = torch.optim.Adam(model.parameters())
    for trace, phase in tqdm(loader, mininterval=2):
        loss = F.cross_entropy(model(trace), phase)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
