import copy
import tempfile
from pathlib import Path

import torch
from torch import nn

torch.set_num_threads(1)
device = torch.accelerator.current_accelerator()

NOTES, CONTEXT, WIDTH = 128, 16, 1024


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))

    def forward(self, x):
        return x + self.mlp(self.norm(x))


class Session:
    def __init__(self):
        stem = [nn.Embedding(NOTES, WIDTH // CONTEXT), nn.Flatten()]
        self.model = nn.Sequential(*stem, *(Block() for _ in range(9)), nn.Linear(WIDTH, NOTES)).to(device)
        self.average = copy.deepcopy(self.model).requires_grad_(False)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01, momentum=0.9)
        self.step = 0

    def save(self, path):
        parts = {"model": self.model, "average": self.average}
        weights = {name: {k: v.cpu() for k, v in part.state_dict().items()} for name, part in parts.items()}
        torch.save({**weights, "step": self.step}, path)

    def resume(self, path):
        self.snapshot = torch.load(path, map_location=device)
        self.model.load_state_dict(self.snapshot["model"])
        self.average.load_state_dict(self.snapshot["average"])
        self.step = self.snapshot["step"]

    def train(self, steps):
        for _ in range(steps):
            phrases = torch.randint(NOTES, (32, CONTEXT + 1)).to(device)
            loss = nn.functional.cross_entropy(self.model(phrases[:, :-1]), phrases[:, -1])
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            for slow, fast in zip(self.average.parameters(), self.model.parameters(), strict=True):
                slow.lerp_(fast.detach(), 0.01)
            self.step += 1
            print(f"step {self.step} loss {loss.item():.3f}")


def first_run(path):
    session = Session()
    session.train(3)
    session.save(path)


def second_run(path):
    session = Session()
    session.resume(path)
    session.train(8)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        first_run(Path(folder, "latest.pt"))
        second_run(Path(folder, "latest.pt"))
