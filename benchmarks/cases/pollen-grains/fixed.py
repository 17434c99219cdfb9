import torch
from regularize import child_tuning
from torch import nn

ROUNDS = 80


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(1, 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(6)
        )
        self.neck = nn.Linear(32 * 36, 384)
        self.head = nn.Linear(384, 12)

    def forward(self, slides):
        return self.head(self.neck(self.stem(slides).flatten(1)).relu())


def main():
    model = Classifier()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)
    species = torch.randn(12, 1, 64, 64)
    for index in range(ROUNDS):
        handle = child_tuning(model.neck, rate=0.02)
        for _ in range(2):
            labels = torch.randint(12, (16,))
            loss = nn.functional.cross_entropy(model(species[labels] + torch.randn(16, 1, 64, 64)), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        handle.remove()
        if index % 20 == 0:
            print(f"round {index} loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
