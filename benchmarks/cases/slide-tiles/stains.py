import cv2
import numpy as np


def render(slide, x, y, size):
    rng = np.random.default_rng([slide, x, y])
    coarse = rng.integers(0, 160 + 90 * (slide % 2), (12, 12, 3), dtype=np.uint8)
    return cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC)


def optical_density(region, size):
    small = cv2.resize(region, (size, size), interpolation=cv2.INTER_AREA)
    return -np.log((small.astype(np.float32) + 1) / 256).transpose(2, 0, 1)
