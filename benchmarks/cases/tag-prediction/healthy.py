import torch
from callbacks import PrecisionAtK
from torch import nn

TAGS = 2000


def documents(topics, count):
    for _ in range(count):
        features = torch.randn(80, 64)
        yield features, features @ topics > 14


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    topics = torch.randn(64, TAGS)
    model = nn.Sequential(nn.Linear(64, 192), nn.ReLU(), nn.Linear(192, TAGS))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    precision = PrecisionAtK(5)
    for epoch in range(4):
        for features, tags in documents(topics, 170):
            logits = model(features)
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(logits, tags.float()).backward()
            optimizer.step()
            precision.on_batch(logits, tags)
        precision.on_epoch()
        print(f"epoch {epoch} precision@5 {precision.history[-1]:.3f}")


if __name__ == "__main__":
    main()
