"""Errors and warnings that pass through torch name the same lines, and no others."""

import traceback
import warnings

import torch
from scaffold import job, work
from torch.utils.data import DataLoader


class Rows:
    def __len__(self):
        return 100

    def __getitem__(self, index):
        if index == 50:
            raise KeyError("a bad row")
        work()
        return torch.ones(4)


class Net(torch.nn.Linear):
    def forward(self, inputs):
        for level in range(1, 6):
            warnings.warn(f"from {level} up", stacklevel=level)
        return super().forward(inputs)


class Failing(torch.optim.SGD):
    def step(self):
        raise ArithmeticError("in the optimizer")


def main():
    warnings.filterwarnings("ignore", ".*worker processes")  # it depends on the machine
    model, kept = Net(4, 100_000), []

    def train(workers):
        for batch in DataLoader(Rows(), num_workers=workers):
            kept.append(model(batch).detach())

    for fail in (
        lambda: train(workers=0),
        lambda: train(workers=1),
        lambda: model(torch.ones(3)),
        lambda: Failing(model.parameters()).step(),
    ):
        try:
            fail()
        except Exception:
            traceback.print_exc()
    loss = model(torch.ones(4)).sum()
    loss.register_hook(lambda _: 1 / 0)
    loss.backward()


if __name__ == "__main__":
    with job():
        main()
