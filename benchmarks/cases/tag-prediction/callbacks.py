import torch


class PrecisionAtK:
    def __init__(self, k):
        self.k = k
        self.scores = []
        self.history = []

    def on_batch(self, logits, tags):
        self.scores.append((logits.detach(), tags))

    def on_epoch(self):
        hits = [tags.gather(1, logits.topk(self.k).indices) for logits, tags in self.scores]
        self.history.append(torch.cat(hits).float().mean().item())
        self.scores = []
