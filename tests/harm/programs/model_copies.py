"""A model that has been called can be copied, saved and traced, and gives the same bytes."""

import copy
import hashlib
import pickle
import warnings

import cloudpickle
import torch
from scaffold import digest, job, work
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 1))

    def forward(self, inputs):
        return self.layers(inputs)


def main():
    warnings.filterwarnings("ignore", ".*torch.jit")
    torch.manual_seed(0)
    model, inputs, kept, seen = Net(), torch.randn(4, 8), [], set()
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(100):
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()
        kept.append(work())
        seen.add(tuple(name for owner in (Net, nn.Sequential, model, optimizer) for name in vars(owner)))
        if step % 25 == 24:
            copies = [
                pickle.loads(pickle.dumps(model)),
                copy.deepcopy(model),
                torch.jit.script(model),
                torch.jit.trace(model, inputs),
                traced := torch.fx.symbolic_trace(model),
            ]
            print(digest(each(inputs) for each in copies), len(cloudpickle.dumps(Net)))
            torch.save({"model": model, "optimizer": optimizer}, f"step{step}.pt")
    print(len(seen), hashlib.sha256(repr(sorted(seen)).encode()).hexdigest())
    print(traced.code, copies[2].code)
    print(cloudpickle.loads(cloudpickle.dumps(model))(inputs).tolist())


if __name__ == "__main__":
    with job():
        main()
