"""A data-parallel job. Its argument names a fault; a line to be blamed ends in its fault's name."""

import os
import sys
import time

import torch
from torch import distributed
from torch.utils.data import DataLoader

fault = sys.argv[1]
distributed.init_process_group(
    "gloo", f"file://{os.getcwd()}/ranks", rank=int(os.environ["RANK"]), world_size=2
)
rank = distributed.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 2000))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
everywhere, on_one = [], []
for step, inputs in enumerate(DataLoader(torch.randn(250 * 64, 32), 64)):
    time.sleep(0.015)
    if fault == "stuck" and (rank, step) == (1, 20):
        os.read(os.pipe()[0], 1)  # stuck
    outputs = model(inputs)
    optimizer.zero_grad()
    outputs.square().mean().backward()
    optimizer.step()
    if fault == "leaks":
        everywhere.append(outputs.detach())  # everywhere
    if fault == "leaks" and rank == 1:
        on_one.append(outputs.detach()[:32].clone())  # on_one
if rank == 0:  # a long validation, which the other rank waits for
    for _ in DataLoader(range(60 if fault == "none" else 0)):
        time.sleep(0.1)
distributed.barrier()
del model  # it keeps the group, whose threads must be gone before the interpreter ends
distributed.destroy_process_group()
