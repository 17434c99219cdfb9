"""Trains a model that inductor compiles, and evaluates it eagerly in between. Argument: steps."""

import sys

import torch
from scaffold import digest, job
from torch import nn
from torch._dynamo.utils import counters


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256))
    compiled, optimizer, losses = torch.compile(model), torch.optim.AdamW(model.parameters()), []
    for step in range(int(sys.argv[1])):
        inputs = torch.randn(128, 256)
        if step % 20 == 0:
            with torch.no_grad():
                losses.append(nn.functional.mse_loss(model(inputs), inputs.sin()).item())
        loss = nn.functional.mse_loss(compiled(inputs), inputs.sin())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print("graphs", counters["stats"]["unique_graphs"], "breaks", sum(counters["graph_break"].values()))
    print("weights", digest(model.parameters()), "losses", digest([torch.tensor(losses)]))


if __name__ == "__main__":
    with job():
        main()
