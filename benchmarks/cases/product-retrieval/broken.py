import torch
import torch.nn.functional as F
from mining import Shortlist, nearest
from torch import nn

PRODUCTS = 2000


class Audit:
    def __init__(self):
        self.shortlists = {}

    def note(self, step, queries, products):
        self.shortlists[step] = Shortlist(queries, products)

    def recall(self, since):
        values = [entry.recall() for step, entry in self.shortlists.items() if step >= since]
        return sum(values) / len(values)


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    attributes = torch.randn(PRODUCTS, 48)
    tower = nn.Sequential(nn.Linear(48, 256), nn.ReLU(), nn.Linear(256, 32))
    optimizer = torch.optim.Adam(tower.parameters())
    audit = Audit()
    for step in range(1, 651):
        wanted = torch.randint(PRODUCTS, (16,))
        catalogue = F.normalize(tower(attributes))
        queries = F.normalize(tower(attributes[wanted] + torch.randn(16, 48)))
        loss = F.cross_entropy(queries @ catalogue.T / 0.1, wanted)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        audit.note(step, wanted.numpy(), nearest(queries.detach().numpy(), catalogue.detach().numpy(), k=5))
        if step % 130 == 0:
            print(f"step {step} recall@5 {audit.recall(step - 129):.3f}")
    print(f"overall recall@5 {audit.recall(0):.3f}")


if __name__ == "__main__":
    main()
