import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
device = torch.accelerator.current_accelerator()


@torch.no_grad()
def hardest_negatives(queries, catalogue):
    scores = queries @ catalogue.T
    return scores.argmax(dim=1)


def main():
    catalogue = F.normalize(torch.randn(90_000, 32), dim=1).to(device)
    tower = nn.Sequential(
        nn.Linear(300, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 32)
    ).to(device)
    optimizer = torch.optim.Adam(tower.parameters(), lr=1e-3)
    for step in range(12):
        offers = torch.randn(512, 300).to(device)
        matches = torch.randint(len(catalogue), (512,)).to(device)
        queries = F.normalize(tower(offers), dim=1)
        negatives = hardest_negatives(queries, catalogue)
        torch.accelerator.empty_cache()
        margin = (queries * (catalogue[negatives] - catalogue[matches])).sum(dim=1)
        loss = F.relu(margin + 0.2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
