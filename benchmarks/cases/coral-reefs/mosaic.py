import cv2
import numpy as np


class Mosaic:
    def __init__(self, size=768):
        coarse = np.random.default_rng(0).random((48, 48, 3), dtype=np.float32)
        self.pixels = cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC)

    def quadrat(self, row, col, grid):
        patch = self.pixels[row : row + 96, col : col + 96]
        return cv2.remap(patch, grid[0], grid[1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


class Refraction:
    grids = {}  # noqa: RUF012

    @classmethod
    def for_depth(cls, depth):
        if depth not in cls.grids:
            y, x = np.mgrid[-1:1:96j, -1:1:96j]
            scale = 1 + 0.02 * depth * (x * x + y * y)
            cls.grids[depth] = (np.stack([x, y]) * scale * 48 + 48).astype(np.float32)
        return cls.grids[depth]
