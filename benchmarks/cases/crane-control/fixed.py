import multiprocessing

import numpy as np
import torch
from torch import nn

STAGES = 14


def serve(pipe, cable):
    rng = np.random.default_rng(0)
    while (count := pipe.recv()) is not None:
        angle, speed, force = rng.uniform(-1, 1, (3, count)).astype(np.float32)
        before = np.stack([angle, speed, force, np.full_like(angle, cable)], 1)
        for _ in range(20):
            speed = speed + 0.01 * (force * np.cos(angle) - 9.81 * np.sin(angle)) / cable
            angle = angle + 0.01 * speed
        pipe.send((before, np.stack([angle, speed], 1)))


class Simulator:
    def __init__(self, cable):
        self.pipe, remote = multiprocessing.Pipe()
        self.process = multiprocessing.Process(target=serve, args=(remote, cable), daemon=True)
        self.process.start()

    def transitions(self, count):
        self.pipe.send(count)
        return map(torch.from_numpy, self.pipe.recv())

    def close(self):
        self.pipe.send(None)
        self.process.join()


def main():
    model = nn.Sequential(nn.Linear(4, 192), nn.SiLU(), nn.Linear(192, 192), nn.SiLU(), nn.Linear(192, 2))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for stage in range(STAGES):
        simulator = Simulator(cable=1 + stage / 4)
        for _ in range(100):
            before, after = simulator.transitions(256)
            loss = nn.functional.mse_loss(model(before), after)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"stage {stage} loss {loss.item():.5f}")
        simulator.close()


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
