import torch
from torch import nn

SCHEDULE = ((32, 80), (64, 24), (96, 110))


def swatches(size, count):
    weave = torch.randint(4, (count,))
    threads = torch.sin(torch.arange(size) * 0.3 * (weave[:, None] + 1))
    return (threads[:, None, :, None] * threads[:, None, None, :]) + torch.randn(count, 3, size, size), weave


def main():
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 16, 3, 2),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, 4),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for size, steps in SCHEDULE:
        images, weaves = swatches(size, 600)
        for _ in range(steps):
            chosen = torch.randint(len(images), (16,))
            loss = nn.functional.cross_entropy(model(images[chosen]), weaves[chosen])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"size {size} loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
