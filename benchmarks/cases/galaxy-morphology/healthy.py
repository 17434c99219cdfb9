import time

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


def read_plates(count):
    plates = []
    for index in range(count):
        time.sleep(0.04)
        plates.append(np.random.default_rng(index).random((100, 96, 96), dtype=np.float32))
    return torch.from_numpy(np.concatenate(plates))


def main():
    images = read_plates(40)
    data = torch.utils.data.TensorDataset(images, torch.arange(len(images)) % 4)
    loader = DataLoader(data, batch_size=80, shuffle=True, num_workers=2)
    model = nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), nn.Linear(576, 4))
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(4):
        for image, shape in loader:
            loss = F.cross_entropy(model(image), shape)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            time.sleep(0.015)
        print(f"epoch {epoch} loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
