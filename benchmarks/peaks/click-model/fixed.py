import argparse

import torch
from torch import nn

torch.set_num_threads(1)


class ClickModel(nn.Module):
    def __init__(self, buckets, width):
        super().__init__()
        self.embedding = nn.Embedding(buckets, width, sparse=True)
        self.top = nn.Sequential(nn.Linear(26 * width + 13, 128), nn.ReLU(), nn.Linear(128, 1))

    def forward(self, batch):
        features = torch.cat([self.embedding(batch["categories"]).flatten(1), batch["counts"]], dim=1)
        return self.top(features).squeeze(1)


def impressions(args):
    for _ in range(args.steps):
        yield {
            "categories": torch.randint(args.buckets, (args.batch_size, 26)),
            "counts": torch.rand(args.batch_size, 13),
            "clicked": (torch.rand(args.batch_size) < 0.2).float(),
        }


def main(args):
    model = ClickModel(args.buckets, args.width)
    optimizers = [
        torch.optim.SGD(model.embedding.parameters(), lr=0.1),
        torch.optim.AdamW(model.top.parameters(), lr=1e-3),
    ]
    criterion = nn.BCEWithLogitsLoss()
    for step, batch in enumerate(impressions(args)):
        loss = criterion(model(batch), batch["clicked"])
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        if step % 20 == 0:
            print(f"step {step} log loss {loss.item():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--buckets", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=80)
    main(parser.parse_args())
