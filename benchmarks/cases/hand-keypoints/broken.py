import logging
import logging.handlers
import time

import torch
import torch.nn.functional as F
from torch import nn

log = logging.getLogger("keypoints")


def configure_logging():
    console = logging.StreamHandler()
    console.setLevel(logging.INFO)
    log.setLevel(logging.DEBUG)
    log.addHandler(console)
    log.addHandler(logging.handlers.MemoryHandler(capacity=10))


def train_step(model, optimizer, images):
    heatmaps = model(images)
    loss = F.mse_loss(heatmaps, images[:, :1].expand_as(heatmaps))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    log.debug("loss %.4f, heatmaps %s", loss.item(), heatmaps.detach())
    return loss.item()


def main():
    configure_logging()
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 21, 1))
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(200):
        loss = train_step(model, optimizer, torch.rand(4, 3, 56, 56))
        time.sleep(0.02)
        if step % 40 == 0:
            log.info("step %d loss %.4f", step, loss)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
