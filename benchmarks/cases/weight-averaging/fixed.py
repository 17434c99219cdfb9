import bisect
import copy

import torch
from loop import fit
from torch import nn


class Soup:
    def __init__(self, size):
        self.size = size
        self.ranking = []
        self.states = {}

    def __call__(self, model, step, score):
        self.states[step] = copy.deepcopy(model.state_dict())
        bisect.insort(self.ranking, (score, step))
        if len(self.ranking) > self.size:
            del self.states[self.ranking.pop()[1]]

    def average(self):
        chosen = [self.states[step] for _, step in self.ranking]
        return {key: torch.stack([state[key] for state in chosen]).mean(0) for key in chosen[0]}


def report(model, step, score):
    if step % 200 == 0:
        print(f"step {step} validation {score:.3f}")


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    inputs = torch.randn(20_000, 100)
    labels = (inputs @ torch.randn(100, 10)).argmax(1)
    model = nn.Sequential(nn.Linear(100, 384), nn.ReLU(), nn.Linear(384, 384), nn.ReLU(), nn.Linear(384, 10))
    soup = Soup(size=3)
    fit(model, inputs, labels, steps=1600, every=20, callbacks=[soup, report])
    model.load_state_dict(soup.average())
    print("averaged steps", [step for _, step in soup.ranking])


if __name__ == "__main__":
    main()
