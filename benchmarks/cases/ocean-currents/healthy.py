import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset


def download(month):
    time.sleep(2.2)
    return np.random.default_rng(month).standard_normal((256, 40), dtype=np.float32)


class Archive(Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, month):
        with ThreadPoolExecutor(1) as pool:
            buoys = pool.submit(download, month).result()
        return buoys[:, :38], buoys[:, 38:]


def main():
    model = nn.Sequential(nn.Linear(38, 64), nn.Tanh(), nn.Linear(64, 2))
    optimizer = torch.optim.Adam(model.parameters())
    for month, (readings, flow) in enumerate(DataLoader(Archive(), batch_size=None, num_workers=2)):
        loss = F.mse_loss(model(readings), flow)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"month {month} loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
