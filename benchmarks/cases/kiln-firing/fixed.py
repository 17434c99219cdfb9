import json
import queue
import tempfile
import threading
from itertools import product
from pathlib import Path

import torch
from torch import nn


class Journal(threading.Thread):
    def __init__(self, path):
        super().__init__(daemon=True)
        self.path = path
        self.entries = queue.Queue()
        self.start()

    def run(self):
        while (entry := self.entries.get()) is not None:
            with self.path.open("a") as file:
                print(json.dumps(entry), file=file)
            self.entries.task_done()

    def flush(self):
        self.entries.join()

    def close(self):
        self.entries.put(None)
        self.join()


def trial(curves, cracked, width, lr, path):
    journal = Journal(path)
    model = nn.Sequential(nn.Linear(96, width), nn.GELU(), nn.Linear(width, 2))
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr)
    for epoch in range(3):
        for rows in torch.randperm(len(curves)).split(128):
            loss = nn.functional.cross_entropy(model(curves[rows]), cracked[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        journal.entries.put({"epoch": epoch, "loss": loss.item()})
    journal.close()
    return loss.item()


def main():
    curves = torch.randn(2048, 96).cumsum(1) / 10
    cracked = (curves[:, 60] - curves[:, 40] > 0.2).long()
    grid = product([32, 64, 96, 128, 192, 256], torch.logspace(-4, -1.5, 10).tolist())
    with tempfile.TemporaryDirectory() as directory:
        for index, (width, lr) in enumerate(grid):
            loss = trial(curves, cracked, width, lr, Path(directory) / f"{index}.jsonl")
            print(f"width {width} lr {lr:.5f} loss {loss:.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
