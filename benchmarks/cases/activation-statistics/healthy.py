import torch
from probes import recording, silent_share
from torch import nn


def train_steps(model, optimizer, count):
    for _ in range(count):
        labels = torch.randint(3, (16,))
        images = torch.randn(16, 3, 32, 32) + 0.2 * labels[:, None, None, None]
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()


def probe(model, optimizer):
    with recording(model, nn.ReLU) as captured:
        train_steps(model, optimizer, 30)
    return {name: round(silent_share(outputs), 3) for name, outputs in captured.items()}


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 24, 3),
        nn.ReLU(),
        nn.Conv2d(24, 32, 3, 2),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, 3),
    )
    optimizer = torch.optim.Adam(model.parameters())
    reports = []
    for _ in range(12):
        train_steps(model, optimizer, 20)
        reports.append(probe(model, optimizer))
    print(reports[-1])


if __name__ == "__main__":
    main()
