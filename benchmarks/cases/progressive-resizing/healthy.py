import torch
from textures import render_textures
from torch import nn
from torch.utils.data import DataLoader

PHASES = [(32, 4), (56, 3), (80, 2), (112, 4)]


def run_phase(model, optimizer, size, epochs):
    loader = DataLoader(render_textures(768, size), batch_size=24, shuffle=True)
    for _ in range(epochs):
        for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return loss.item()


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 16, 5, 2),
        nn.ReLU(),
        nn.Conv2d(16, 24, 3, 2),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(24, 4),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for size, epochs in PHASES:
        print(f"size {size} loss {run_phase(model, optimizer, size, epochs):.3f}")


if __name__ == "__main__":
    main()
