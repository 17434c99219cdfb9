import queue
import threading

import numpy as np
import torch
from torch import nn

STEPS = 110
SAMPLES = 4096


class Pings:
    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.ready = queue.Queue()
        threading.Thread(target=self.produce, daemon=True).start()

    def simulate(self):
        distance = self.rng.uniform(0.1, 0.9, (32, 1))
        offset = np.linspace(0, 1, SAMPLES) - distance
        echo = np.sin(900 * offset) / (1 + (40 * offset) ** 2)
        signal = echo[:, None] + self.rng.normal(0, 0.3, (32, 2, SAMPLES))
        return signal.astype(np.float32), distance.astype(np.float32)

    def produce(self):
        while True:
            self.ready.put(self.simulate())

    def take(self):
        return map(torch.from_numpy, self.ready.get())


def main():
    model = nn.Sequential(
        nn.Conv1d(2, 32, 15, stride=4, padding=7),
        nn.ReLU(),
        nn.Conv1d(32, 48, 9, stride=4, padding=4),
        nn.ReLU(),
        nn.AdaptiveAvgPool1d(32),
        nn.Flatten(),
        nn.Linear(48 * 32, 1),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    pings = Pings()
    for step in range(STEPS):
        signal, distance = pings.take()
        loss = nn.functional.mse_loss(model(signal), distance)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
