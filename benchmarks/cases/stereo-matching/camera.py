import ctypes

import numpy as np

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
libc.malloc.argtypes = [ctypes.c_size_t]
libc.free.argtypes = [ctypes.c_void_p]


class Frame:
    shape = (2, 600, 800)

    def __init__(self, seed):
        raw = np.random.default_rng(seed).bytes(int(np.prod(self.shape)))
        self.size = len(raw)
        self.address = libc.malloc(self.size)
        ctypes.memmove(self.address, raw, self.size)

    def pixels(self):
        return np.frombuffer(ctypes.string_at(self.address, self.size), np.uint8).reshape(self.shape)

    def close(self):
        libc.free(self.address)
        self.address = None
