import torch
from torch import nn

EPOCHS = 6


@torch.no_grad()
def recall(model):
    gallery = [model(torch.randn(256, 64)) for _ in range(150)]
    queries = gallery[0][:64] + 0.05 * torch.randn(64, 1024)
    distances = torch.cat([torch.cdist(queries, chunk) for chunk in gallery], dim=1)
    return (distances.argmin(1) == torch.arange(64)).float().mean().item()


def main():
    model = nn.Sequential(nn.Linear(64, 192), nn.ReLU(), nn.Linear(192, 1024))
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(EPOCHS):
        for _ in range(50):
            items = torch.randn(96, 64)
            left, right = (
                nn.functional.normalize(model(items + 0.3 * torch.randn_like(items))) for _ in range(2)
            )
            loss = nn.functional.cross_entropy(left @ right.T / 0.1, torch.arange(96))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.3f} recall {recall(model):.2f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
