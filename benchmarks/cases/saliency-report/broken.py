import torch
from explain import ActivationMap
from torch import nn


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 32, 3, padding=1), nn.ReLU()
        )
        self.head = nn.Linear(32, 3)

    def forward(self, images):
        return self.head(self.features(images).mean((2, 3)))


def sample(count):
    images = torch.randn(count, 3, 32, 32)
    labels = torch.randint(3, (count,))
    images[torch.arange(count), labels, 8:24, 8:24] += 1
    return images, labels


def centre_share(model, images):
    explainer = ActivationMap(model, model.features)
    maps = explainer(images, model.head.weight)
    return (maps[:, 8:24, 8:24].sum() / maps.sum().clamp(min=1e-6)).item()


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = Classifier()
    optimizer = torch.optim.Adam(model.parameters())
    gallery, _ = sample(24)
    for step in range(560):
        images, labels = sample(12)
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step} loss {loss.item():.3f} centre {centre_share(model, gallery):.2f}")


if __name__ == "__main__":
    main()
