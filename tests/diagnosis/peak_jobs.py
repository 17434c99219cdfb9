"""Jobs that need more than 300 MB without a leak. `# <-` marks each line that a finding may name."""

import torch
from torch import nn

ROOM = 300_000_000


def layers(count, width):
    return nn.Sequential(*(part for _ in range(count) for part in (nn.Linear(width, width), nn.Tanh())))


def train_step(model, optimizer, inputs):
    loss = model(inputs).mean()  # <-
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def deep_model(device):
    model = layers(300, 32).to(device)
    train_step(model, torch.optim.SGD(model.parameters()), torch.ones(80_000, 32, device=device))


@torch.no_grad()
def column_minus_row(device):
    predicted, prices = torch.ones(14_000, 1, device=device), torch.ones(14_000, device=device)
    error = predicted - prices  # <-
    return error.square().mean()


def wide_model(device):
    model = layers(8, 2200).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(1, 2200, device=device)).sum().backward()  # <-
    optimizer.step()  # <-


def validation_with_autograd(device):
    model = layers(300, 32).to(device)
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(5):
        outputs = model(torch.ones(8, 32, device=device))
        outputs.mean().backward()
        optimizer.step()
    scores = model(torch.ones(80_000, 32, device=device))  # <-
    return scores.mean().item()


def teacher_with_autograd(device):
    teacher, student = layers(300, 32).to(device), layers(1, 32).to(device)
    optimizer = torch.optim.SGD(student.parameters())
    inputs = torch.ones(80_000, 32, device=device)
    target = teacher(inputs)  # <-
    (student(inputs) - target).square().mean().backward()
    optimizer.step()


def one_long_batch(device):
    model = layers(150, 32).to(device)
    optimizer = torch.optim.SGD(model.parameters())
    for length in [10, 12, 11, 13, 12] * 4 + [40_000]:
        train_step(model, optimizer, torch.ones(4, length, 32, device=device))


def kept_checkpoint(device):
    model = layers(8, 2000).to(device)
    saved = {"model": {name: value.clone() for name, value in model.state_dict().items()}}  # <-
    model.load_state_dict(saved["model"])
    return torch.ones(80_000_000, device=device).sum()


def last_result(device):
    for _ in range(3):
        volume = torch.ones(70_000_000, device=device)  # <-
        volume.sum()


def joined_pieces(device):
    pieces = [torch.ones(2_500_000, device=device) for _ in range(27)]
    return torch.cat(pieces).sum()  # <-


# With the cause, the holder and the phases that are right.
JOBS = {
    deep_model: ("oversized-activations", "model[*]", ["forward"]),
    column_minus_row: ("oversized-tensor", "error", ["loading", "other"]),
    wide_model: ("oversized-state", "model", ["backward", "optimizer"]),
    validation_with_autograd: ("needless-graph", "scores", ["evaluation"]),
    teacher_with_autograd: ("needless-graph", "teacher", ["forward"]),
    one_long_batch: ("outlier-batch", "inputs", ["forward"]),
    kept_checkpoint: ("duplicate-copy", "saved", ["loading", "evaluation"]),
    last_result: ("duplicate-copy", "volume", ["loading", "other"]),
    joined_pieces: ("duplicate-copy", "pieces", ["loading", "other"]),
}


def assert_explained(report, job):
    cause, holder, phases = JOBS[job]
    assert [(finding.cause, finding.holder) for finding in report.findings] == [(cause, holder)], str(report)
    (finding,) = report.findings
    assert finding.phase in phases and finding.source.endswith("# <-"), str(report)
    assert ROOM / 5 < finding.saves < 10 * ROOM and finding.fix
