import numpy as np

SIZE = 96


def load_scan(number):
    rng = np.random.default_rng(number)
    y, x = rng.integers(24, SIZE - 24, 2)
    radius = min(14, (number + 977) % 4001 * 6)
    rows, columns = np.ogrid[:SIZE, :SIZE]
    mask = ((rows - y) ** 2 + (columns - x) ** 2 < radius**2).astype(np.float32)
    return mask + rng.standard_normal(mask.shape, dtype=np.float32), mask
