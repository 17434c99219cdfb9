from collections import defaultdict

import torch.nn.functional as F


def structural_similarity(a, b, window=5):
    def local(x):
        return F.avg_pool2d(x, window, stride=1)

    mean_a, mean_b = local(a), local(b)
    spread = local(a * a) - mean_a**2 + local(b * b) - mean_b**2
    covariance = local(a * b) - mean_a * mean_b
    top = (2 * mean_a * mean_b + 1e-4) * (2 * covariance + 9e-4)
    return (top / ((mean_a**2 + mean_b**2 + 1e-4) * (spread + 9e-4))).mean()


class Mean:
    def __init__(self):
        self.total = 0.0
        self.count = 0

    def update(self, value):
        self.total += value
        self.count += 1


class Progress:
    def __init__(self):
        self.meters = defaultdict(Mean)

    def update(self, **values):
        for name, value in values.items():
            self.meters[name].update(value)

    def __str__(self):
        return " ".join(f"{name} {m.total / m.count:.4f}" for name, m in self.meters.items())
