import random
from collections import deque

import numpy as np


class Pipeline:
    def __init__(self, *stages):
        self.stages = stages

    def __call__(self, clip):
        for stage in self.stages:
            clip = stage(clip)
        return clip


class Gain:
    def __call__(self, clip):
        return clip * random.uniform(0.5, 1.5)


class MixBackground:
    def __init__(self, level, capacity=None):
        self.level = level
        self.bank = deque(maxlen=capacity)

    def __call__(self, clip):
        self.bank.append(clip)
        return clip + self.level * random.choice(self.bank)


class LogSpectrum:
    def __call__(self, clip):
        frames = clip.reshape(-1, 160) * np.hanning(160)
        return np.log1p(np.abs(np.fft.rfft(frames))).T.astype(np.float32)
