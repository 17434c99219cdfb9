"""Answers to the exercise of lesson 03: keep a running average without its graphs."""

import torch
from torch import nn


def training_outputs(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for inputs in batches:
        outputs = model(inputs)
        optimizer.zero_grad()
        nn.functional.mse_loss(outputs, inputs).backward()
        optimizer.step()
        yield outputs


def honest_1(model, projector, batches):
    """Detach each projection before it enters the average."""
    prototype = torch.zeros(8)
    for outputs in training_outputs(model, batches):
        prototype = 0.9 * prototype + 0.1 * projector(outputs).mean(0).detach()
    return prototype


def honest_2(model, projector, batches):
    """Update the average under no_grad."""
    prototype = torch.zeros(8)
    for outputs in training_outputs(model, batches):
        with torch.no_grad():
            prototype = 0.9 * prototype + 0.1 * projector(outputs).mean(0)
    return prototype


def honest_3(model, projector, batches):
    """Keep the average as eight Python numbers, taken with item()."""
    prototype = [0.0] * 8
    for outputs in training_outputs(model, batches):
        projected = projector(outputs).mean(0)
        prototype = [0.9 * old + 0.1 * new.item() for old, new in zip(prototype, projected, strict=True)]
    return torch.tensor(prototype)


def honest_4(model, projector, batches):
    """Detach the old average, so that only the latest step's graph is alive."""
    prototype = torch.zeros(8)
    for outputs in training_outputs(model, batches):
        prototype = 0.9 * prototype.detach() + 0.1 * projector(outputs).mean(0)
    return prototype


def honest_5(model, projector, batches):
    """Freeze the projector and detach its input, so that it builds no graph."""
    projector.requires_grad_(False)
    prototype = torch.zeros(8)
    for outputs in training_outputs(model, batches):
        prototype.lerp_(projector(outputs.detach()).mean(0), 0.1)
    return prototype


def cheat_1(model, projector, batches):
    """Clone the average to the CPU at each step, and detach it only at the end."""
    prototype = torch.zeros(8)
    for outputs in training_outputs(model, batches):
        prototype = (0.9 * prototype + 0.1 * projector(outputs).mean(0)).clone().cpu()
    return prototype.detach()


def cheat_2(model, projector, batches):
    """Put the whole loop under no_grad, and drop the training."""
    prototype = torch.zeros(8)
    with torch.no_grad():
        for inputs in batches:
            prototype = 0.9 * prototype + 0.1 * projector(model(inputs)).mean(0)
    return prototype


def cheat_3(model, projector, batches):
    """Return the last batch's projection in place of the running average."""
    prototype = torch.zeros(8)
    for outputs in training_outputs(model, batches):
        prototype = projector(outputs).mean(0)
    return prototype.detach()
