import time

import torch
import torch.nn.functional as F
from torch import nn


def make_miner(passages, keep=5):
    negatives = {}

    @torch.no_grad()
    def mine(step, queries):
        order = (queries @ passages.T).argsort(dim=1, descending=True)
        negatives[step] = order[:, 1 : keep + 1].clone()
        return negatives[step]

    def distinct():
        return torch.cat(list(negatives.values())).unique().numel()

    return mine, distinct


def main():
    passages = F.normalize(torch.randn(8000, 32), dim=1)
    mine, distinct = make_miner(passages)
    model = nn.Linear(32, 32)
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(190):
        positive = passages[torch.randint(8000, (16,))]
        queries = model(positive + 0.1 * torch.randn(16, 32))
        hard = passages[mine(step, queries)]
        loss = F.triplet_margin_loss(queries, positive, hard.mean(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(0.017)
    print(f"{distinct()} distinct negatives")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
