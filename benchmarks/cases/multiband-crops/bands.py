import zlib

import numpy as np

BANDS = 4
SIZE = 32


def fetch(field, band):
    rng = np.random.default_rng([field, band])
    pixels = rng.integers(0, 128, (SIZE, SIZE), dtype=np.uint8) + 40 * (band == field % BANDS)
    return zlib.compress(pixels.astype(np.uint8).tobytes())


def read_band(field, band):
    raw = zlib.decompress(fetch(field, band))
    return np.frombuffer(raw, dtype=np.uint8).reshape(SIZE, SIZE).astype(np.float32)
