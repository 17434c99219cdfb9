"""Data-parallel training on two gloo ranks, for torchrun. Argument: steps."""

import os
import sys

import torch
from scaffold import digest, job
from torch import distributed, nn


def main():
    rank = int(os.environ["RANK"])
    meeting = f"file://{os.path.abspath('../ranks')}"  # outside the folder that is compared
    distributed.init_process_group("gloo", meeting, rank=rank, world_size=2)
    torch.manual_seed(rank)
    layers = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Dropout(0.1), nn.Linear(1024, 256))
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer, losses = torch.optim.AdamW(model.parameters()), []
    for _ in range(int(sys.argv[1])):
        inputs = torch.randn(128, 256)
        loss = nn.functional.mse_loss(model(inputs), inputs.sin())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    for turn in range(2):
        if turn == rank:
            print("weights", digest(model.parameters()), "losses", digest([torch.tensor(losses)]), flush=True)
        distributed.barrier()
    del model  # it keeps the group, whose threads must be gone before the interpreter ends
    distributed.destroy_process_group()


if __name__ == "__main__":
    with job():
        main()
