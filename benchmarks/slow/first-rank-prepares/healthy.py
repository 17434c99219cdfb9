import hashlib
import os

import torch
from torch import distributed


def train(rank):
    distributed.init_process_group("gloo", f"file://{os.getcwd()}/ranks", rank=rank, world_size=2)
    if rank == 0:
        hashlib.pbkdf2_hmac("sha256", b"data", b"salt", 80_000_000)
    distributed.barrier()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    for batch in torch.utils.data.DataLoader(torch.randn(64, 8), 16):
        model(batch).sum().backward()
    distributed.barrier()
    del model
    distributed.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.spawn(train, nprocs=2)
