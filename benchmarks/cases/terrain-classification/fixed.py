import time

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from augment import Compose, Elastic, to_tensor
from torch import nn
from torch.utils.data import DataLoader
from tqdm import tqdm


class Survey(torch.utils.data.IterableDataset):
    def __init__(self, transform, per_worker):
        self.transform = transform
        self.per_worker = per_worker

    def __iter__(self):
        rng = np.random.default_rng(torch.initial_seed())
        for i in range(self.per_worker):
            time.sleep(0.006)
            yield self.transform(rng.random((128, 128), dtype=np.float32)), i % 6


def main():
    cv2.setNumThreads(0)
    transform = Compose(Elastic(3.0, replayable=False), to_tensor)
    loader = DataLoader(Survey(transform, 720), batch_size=12, num_workers=2)
    model = nn.Sequential(nn.Conv2d(1, 8, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(1800, 6))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for image, label in tqdm(loader, mininterval=2):
        loss = F.cross_entropy(model(image), label)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
