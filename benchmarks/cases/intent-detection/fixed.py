import time

import torch
import torch.nn.functional as F
from lexicon import Vocabulary
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Requests(Dataset):
    def __init__(self, vocabulary):
        self.vocabulary = vocabulary

    def __len__(self):
        return 400

    def __getitem__(self, index):
        time.sleep(0.005)
        words = [f"w{index * k % 900}" for k in range(1, 9)]
        return torch.tensor(self.vocabulary.encode(words)), index % 9


def main():
    vocabulary = Vocabulary(900)
    loader = DataLoader(Requests(vocabulary), batch_size=16, shuffle=True, num_workers=2)
    model = nn.Sequential(nn.EmbeddingBag(900, 32), nn.Linear(32, 9))
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(4):
        if epoch == 3:
            vocabulary.refresh().join()
        for tokens, intent in loader:
            loss = F.cross_entropy(model(tokens), intent)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
