import queue
import threading

import h5py
import numpy as np
import torch
from torch import nn

STEPS = 420


def write_counts(path):
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        counts = file.create_dataset("counts", (48, 256, 1024), dtype="f4", chunks=(1, 256, 1024))
        for day in range(48):
            counts[day] = rng.random((256, 1024), dtype=np.float32)


def prefetch(path, ready):
    with h5py.File(path, "r", rdcc_nbytes=64 << 20) as file:
        counts = file["counts"]
        for step in range(STEPS):
            day = torch.from_numpy(counts[step % len(counts)])
            ready.put((day[:, :896], day[:, 896:]))
    ready.put(None)


def main():
    write_counts("gates.h5")
    model = nn.Sequential(nn.Linear(896, 384), nn.ReLU(), nn.Linear(384, 128))
    optimizer = torch.optim.Adam(model.parameters())
    ready = queue.Queue(maxsize=96)
    threading.Thread(target=prefetch, args=("gates.h5", ready), daemon=True).start()
    for step, (past, future) in enumerate(iter(ready.get, None)):
        loss = nn.functional.mse_loss(model(past), future)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 70 == 0:
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
