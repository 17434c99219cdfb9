import time

import torch
import torch.nn.functional as F
from replay import Replay, Transition
from torch import nn
from tqdm import tqdm


def main():
    replay = Replay(1400)
    model = nn.Sequential(nn.AvgPool2d(8), nn.Flatten(), nn.Linear(300, 1), nn.Flatten(0))
    optimizer = torch.optim.Adam(model.parameters())
    for _ in tqdm(range(220), mininterval=2):
        for _ in range(16):
            view = torch.rand(3, 80, 80)
            replay.push(Transition(view, view[0].mean().item()))
        time.sleep(0.018)
        views, steering = replay.sample(16)
        loss = F.smooth_l1_loss(model(views), steering)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
