import time

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm


def street_names(count):
    for i in range(count):
        yield f"{i:07d} " + "long acre road, " * 22


class Addresses(Dataset):
    def __init__(self, count):
        self.frame = pd.DataFrame({"street": pd.Series(list(street_names(count)), dtype=object)})
        self.region = np.arange(count) % 10

    def __len__(self):
        return len(self.region)

    def __getitem__(self, index):
        text = self.frame["street"].iat[index].encode()
        return np.frombuffer(text[:24], dtype=np.uint8).astype(np.int64), self.region[index]


def main():
    data = Addresses(300_000)
    sampler = torch.utils.data.RandomSampler(data, replacement=True, num_samples=51_200)
    loader = DataLoader(data, batch_size=256, sampler=sampler, num_workers=2)
    model = nn.Sequential(nn.Embedding(128, 8), nn.Flatten(), nn.Linear(192, 10))
    optimizer = torch.optim.Adam(model.parameters())
    for chars, region in tqdm(loader, mininterval=2):
        loss = F.cross_entropy(model(chars), region)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(0.02)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
