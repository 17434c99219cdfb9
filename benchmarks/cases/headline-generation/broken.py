import time

import torch
import torch.nn.functional as F
from torch import nn

WORDS = [f"word{i:04d}" for i in range(500)]


class Tally:
    def __init__(self):
        self.items = set()

    def add(self, grams):
        before = len(self.items)
        self.items.update(grams)
        return len(self.items) - before


def distinct_ngrams(samples, n=6, seen=Tally()):  # noqa: B008
    fresh = total = 0
    for ids in samples:
        words = [WORDS[i] for i in ids]
        grams = [" ".join(words[i : i + n]) for i in range(len(words) - n + 1)]
        fresh += seen.add(grams)
        total += len(grams)
    return fresh / total


def main():
    model = nn.Sequential(nn.Embedding(500, 32), nn.Linear(32, 500))
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(230):
        tokens = torch.randint(500, (96, 9))
        logits = model(tokens[:, :-1])
        loss = F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        samples = torch.multinomial(logits[:, -1].detach().softmax(-1), 64, replacement=True)
        diversity = distinct_ngrams(samples.tolist())
        time.sleep(0.016)
        if step % 30 == 0:
            print(f"step {step} loss {loss.item():.3f} diversity {diversity:.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
