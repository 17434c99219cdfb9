import torch
from tabular import TextColumn, load_reviews
from torch import nn
from torch.utils.data import DataLoader, RandomSampler

EPOCHS = 5


def make_loader():
    reviews = load_reviews(400_000)
    dataset = TextColumn(reviews, "body", "stars")
    sampler = RandomSampler(dataset, replacement=True, num_samples=16_000)
    return DataLoader(dataset, batch_size=64, sampler=sampler, num_workers=2, persistent_workers=True)


def train_epoch(model, loader, optimizer):
    correct = seen = 0
    for features, stars in loader:
        logits = model(features)
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits, stars).backward()
        optimizer.step()
        correct += (logits.argmax(1) == stars).sum().item()
        seen += len(stars)
    return correct / seen


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    loader = make_loader()
    model = nn.Sequential(nn.Linear(128, 256), nn.GELU(), nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 5))
    optimizer = torch.optim.AdamW(model.parameters())
    for epoch in range(EPOCHS):
        print(f"epoch {epoch} accuracy {train_epoch(model, loader, optimizer):.3f}")
