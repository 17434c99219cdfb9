from collections import defaultdict
from typing import NamedTuple

import torch
from torch import nn

NIGHTS = 80


class Excerpt(NamedTuple):
    loss: float
    signal: torch.Tensor


class Review:
    def __init__(self):
        self.by_stage = defaultdict(list)

    def flag(self, stage, loss, signal):
        self.by_stage[stage].append(Excerpt(loss, signal))

    def worst(self):
        return {stage: round(max(e.loss for e in found), 2) for stage, found in self.by_stage.items()}


def recordings():
    for _ in range(NIGHTS):
        stages = torch.randint(5, (640,))
        wave = torch.sin(torch.arange(512) * 0.1 * (stages[:, None, None] + 1))
        yield torch.randn(640, 2, 512).add_(wave), stages


def main():
    model = nn.Sequential(
        nn.Conv1d(2, 24, 16, 4),
        nn.ReLU(),
        nn.Conv1d(24, 24, 5, 2),
        nn.ReLU(),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
        nn.Linear(24, 5),
    )
    optimizer = torch.optim.Adam(model.parameters())
    review = Review()
    for night, (eeg, stages) in enumerate(recordings()):
        for windows, labels in zip(eeg.split(128), stages.split(128), strict=True):
            losses = nn.functional.cross_entropy(model(windows), labels, reduction="none")
            optimizer.zero_grad()
            losses.mean().backward()
            optimizer.step()
        hardest = int(losses.argmax())
        review.flag(int(labels[hardest]), losses[hardest].item(), windows[hardest])
        if night % 20 == 0:
            print(night, review.worst())


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
