import functools

import numpy as np


@functools.cache
def resampling_kernel(speed, size=256):
    offsets = np.arange(size, dtype=np.float32)
    return np.sinc(offsets[:, None] * speed - offsets[None, :]).astype(np.float32)


def change_speed(frames, speed):
    return np.einsum("ft,ts->fs", frames, resampling_kernel(speed))
