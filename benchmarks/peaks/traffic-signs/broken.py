import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.set_num_threads(1)
device = torch.accelerator.current_accelerator()


def stage(inputs, outputs):
    return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.ReLU(), nn.AvgPool2d(2)]


def train_one_epoch(model, loader, optimizer):
    total = 0.0
    for images, labels in loader:
        images, labels = images.to(device), labels.to(device)
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    return total / len(loader)


if __name__ == "__main__":
    signs = TensorDataset(torch.rand(768, 3, 48, 48), torch.randint(43, (768,)))
    loader = DataLoader(signs, batch_size=192, shuffle=True)
    model = nn.Sequential(*stage(3, 32), *stage(32, 64), nn.Flatten(), nn.Linear(64 * 12 * 12, 43)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.002, momentum=0.9)
    for epoch in range(2):
        print(f"epoch {epoch} loss {train_one_epoch(model, loader, optimizer):.4f}")
