import torch
from frozen import FrozenFeatures
from torch import nn
from torch.utils.data import DataLoader

IMAGES = 2600
CLASSES = 10


def load_image(key):
    image = torch.randn(3, 32, 32, generator=torch.Generator().manual_seed(key))
    image[:, 3 * (key % CLASSES)] += 1
    return image


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    features = FrozenFeatures(load_image)
    head = nn.Linear(48 * 16 * 16, CLASSES)
    optimizer = torch.optim.Adam(head.parameters(), lr=3e-4)
    loader = DataLoader(range(IMAGES), batch_size=32, shuffle=True)
    for epoch in range(22):
        for ids in loader:
            loss = nn.functional.cross_entropy(head(features(ids.tolist())), ids % CLASSES)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
