import copy
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

EPOCHS = 20


class Averager:
    def __init__(self, window):
        self.snapshots = deque(maxlen=window)

    def add(self, model):
        self.snapshots.append(copy.deepcopy(model.state_dict()))

    def mean(self):
        return {key: sum(s[key] for s in self.snapshots) / len(self.snapshots) for key in self.snapshots[0]}


def main():
    model = nn.Sequential(nn.Linear(1024, 2048), nn.ReLU(), nn.Linear(2048, 1024))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)
    averager = Averager(window=7)
    with ThreadPoolExecutor(max_workers=1) as writer:
        for epoch in range(EPOCHS):
            for _ in range(12):
                spectra = torch.randn(32, 64).repeat_interleave(16, dim=1)
                loss = nn.functional.mse_loss(model(spectra), spectra)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            averager.add(model)
            saved = writer.submit(torch.save, averager.mean(), "averaged.pt")
            print(f"epoch {epoch} loss {loss.item():.3f}")
        saved.result()


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
