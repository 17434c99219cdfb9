"""Backward runs on the device's thread, workers are forked, and the job reads its allocator's counters."""

import sys

import torch
from scaffold import digest, job
from torch import nn
from torch.utils.checkpoint import checkpoint

frames = []


def backend(graph, _):
    frames.append(len(graph.graph.nodes))
    return graph


@torch.compile(backend=backend)
def step(model, optimizer, inputs):
    outputs = model(inputs)
    outputs.square().mean().backward()  # between two graphs
    optimizer.step()
    return outputs.detach()


def main(device):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 2000)).to(device)
    optimizer, kept = torch.optim.SGD(model.parameters(), lr=0.01, foreach=False), []
    data = torch.randn(60 * 128, 64)
    for inputs in torch.utils.data.DataLoader(data, 128, num_workers=1, multiprocessing_context="fork"):
        inputs = inputs.to(device)
        optimizer.zero_grad()
        kept += [step(model, optimizer, inputs), checkpoint(model, inputs, use_reentrant=False).sum()]
        try:
            torch.empty(2**40, device=device)
        except torch.OutOfMemoryError:
            kept.append(torch.zeros(1))
    sum(kept[1::3][-1:]).backward()
    figures = torch.get_device_module(device).memory_stats(0)
    print(digest(tensor.cpu() for tensor in kept), frames, figures["allocated_bytes.all.current"])
    print(torch._dynamo.utils.counters["frames"], torch.accelerator.max_memory_allocated())


if __name__ == "__main__":
    with job():
        main(sys.argv[1])
