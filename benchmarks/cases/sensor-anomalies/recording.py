import torch


class Recording:
    def __init__(self, samples, channels, window):
        self.signal = torch.randn(samples, channels).mul_(0.2)
        self.signal += torch.sin(torch.arange(samples) / 9)[:, None]
        self.window = window

    def draw(self, count):
        starts = torch.randint(len(self.signal) - self.window, (count,)).tolist()
        return [self.signal[start : start + self.window] for start in starts]
