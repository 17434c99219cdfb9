import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

EPOCHS = 3


class Baskets(Dataset):
    def __len__(self):
        return 4800

    def __getitem__(self, index):
        history = torch.rand(512)
        return {"history": history, "order": (history[:384].repeat(8) > 0.8).float(), "shop": index % 40}


class ShopCoverage:
    def __init__(self):
        self.observed = []

    def update(self, batch):
        self.observed.append((batch["shop"].tolist(), batch["order"].sum(1).tolist()))

    def busiest(self):
        items = torch.zeros(40)
        for shops, orders in self.observed:
            items.index_add_(0, torch.tensor(shops), torch.tensor(orders))
        return int(items.argmax())


def main():
    loader = DataLoader(Baskets(), batch_size=64, shuffle=True, num_workers=2)
    model = nn.Sequential(nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, 3072))
    optimizer = torch.optim.Adam(model.parameters())
    coverage = ShopCoverage()
    for epoch in range(EPOCHS):
        for batch in loader:
            loss = nn.functional.binary_cross_entropy_with_logits(model(batch["history"]), batch["order"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            coverage.update(batch)
        print(f"epoch {epoch} loss {loss.item():.3f} busiest shop {coverage.busiest()}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
