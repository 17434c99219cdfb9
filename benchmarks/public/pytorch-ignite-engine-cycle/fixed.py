"""Train a denoiser and evaluate it with Ignite after each round."""

import torch
from ignite.engine import Engine, Events
from torch import nn

torch.manual_seed(0)
torch.set_num_threads(1)

model = nn.Conv2d(3, 3, 3, padding=1)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)


def batches(count, size):
    for _ in range(count):
        clean = torch.rand(size, 3, 128, 128)
        yield clean + 0.1 * torch.randn_like(clean), clean


@torch.no_grad()
def predict(engine, batch):
    noisy, clean = batch
    return model(noisy), clean


def evaluate():
    errors = []
    evaluator = Engine(predict)

    @evaluator.on(Events.ITERATION_COMPLETED)
    def score(engine):
        errors.append(nn.functional.mse_loss(*engine.state.output).item())

    evaluator.run(batches(2, 16), epoch_length=2)
    return sum(errors) / len(errors)


for round_number in range(40):
    for noisy, clean in batches(4, 4):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(noisy), clean).backward()
        optimizer.step()
    print(f"round {round_number}: error {evaluate():.5f}")
