import numpy as np
import torch
from labelstore import Corrections, LabelStore
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Tickets(Dataset):
    def __init__(self, features, store):
        self.features = features
        self.store = store

    def __len__(self):
        return len(self.features)

    def __getitem__(self, index):
        return self.features[index], self.store.lookup(index)


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    features = torch.randn(10_000, 128)
    truth = features[:, :5].argmax(1).numpy()
    store = LabelStore(np.where(np.arange(len(truth)) % 7 == 0, 0, truth))
    loader = DataLoader(Tickets(features, store), batch_size=32, shuffle=True, num_workers=2)
    model = nn.Sequential(nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 5))
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(4):
        for inputs, labels in loader:
            loss = nn.functional.cross_entropy(model(inputs), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} revision {store.revision} loss {loss.item():.3f}", flush=True)
        if epoch == 1:
            store.refresh(Corrections(truth))


if __name__ == "__main__":
    main()
