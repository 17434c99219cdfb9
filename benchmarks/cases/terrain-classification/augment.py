import cv2
import numpy as np
import torch


class Compose:
    def __init__(self, *steps):
        self.steps = steps

    def __call__(self, image):
        for step in self.steps:
            image = step(image)
        return image


class Elastic:
    def __init__(self, strength, replayable=True):
        self.strength = strength
        self.replayable = replayable
        self.applied = []

    def __call__(self, image):
        size = image.shape[0]
        grid = np.mgrid[:size, :size].astype(np.float32)
        coarse = torch.randn(4, 4, 2).numpy() * self.strength
        field = cv2.resize(coarse, (size, size)) + grid.transpose(1, 2, 0)
        if self.replayable:
            self.applied.append({"op": "elastic", "field": field})
        return cv2.remap(image, field[..., 0], field[..., 1], cv2.INTER_LINEAR)


def to_tensor(image):
    return torch.from_numpy(cv2.resize(image, (32, 32)))[None]
