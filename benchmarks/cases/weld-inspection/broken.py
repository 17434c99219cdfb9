import tempfile
import time

import torch
import torch.nn.functional as F
from previews import PreviewWriter
from torch import nn
from tqdm import tqdm


def fit(writer):
    model = nn.Sequential(nn.AvgPool2d(4), nn.Conv2d(1, 8, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(1800, 2))
    optimizer = torch.optim.Adam(model.parameters())
    for step in tqdm(range(220), mininterval=2):
        scans = torch.rand(16, 1, 128, 128)
        loss = F.cross_entropy(model(scans), torch.randint(2, (16,)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        writer.submit(step, scans.numpy())
        time.sleep(0.018)


def main():
    with tempfile.TemporaryDirectory() as folder:
        writer = PreviewWriter(folder)
        writer.start()
        fit(writer)
        writer.close()


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
