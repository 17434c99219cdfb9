import time

import numpy as np
import torch
import torch.nn.functional as F
from camera import Frame
from torch import nn
from tqdm import tqdm


def image_pairs(count):
    for index in range(count):
        frame = Frame(index)
        pair = frame.pixels()[:, ::8, ::8].astype(np.float32) / 255
        frame.close()
        time.sleep(0.02)
        yield torch.from_numpy(pair)[None]


def main():
    model = nn.Sequential(nn.Conv2d(2, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 1, 3, padding=1))
    optimizer = torch.optim.Adam(model.parameters())
    for pair in tqdm(image_pairs(200), total=200, mininterval=2):
        loss = F.l1_loss(model(pair), pair[:, :1] - pair[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
