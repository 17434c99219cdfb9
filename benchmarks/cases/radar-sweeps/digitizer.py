import ctypes

import numpy as np

_libc = ctypes.CDLL(None)
_libc.aligned_alloc.argtypes = [ctypes.c_size_t, ctypes.c_size_t]
_libc.aligned_alloc.restype = ctypes.c_void_p
_libc.free.argtypes = [ctypes.c_void_p]
_libc.free.restype = None


class Digitizer:
    def __init__(self, pulses, bins):
        self.shape = (pulses, bins)
        self.rng = np.random.default_rng(0)

    def acquire(self):
        address = _libc.aligned_alloc(64, 4 * self.shape[0] * self.shape[1])
        if not address:
            raise MemoryError
        samples = self.samples(address)
        self.rng.random(out=samples, dtype=np.float32)
        sector = int(self.rng.integers(4))
        samples[:, sector::4] += 0.3
        return address, sector, float(self.rng.random())

    def samples(self, address):
        raw = (ctypes.c_float * (self.shape[0] * self.shape[1])).from_address(address)
        return np.frombuffer(raw, dtype=np.float32).reshape(self.shape)

    def release(self, address):
        _libc.free(address)
