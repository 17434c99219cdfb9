import time

import numpy as np


class Archive:
    def __init__(self, rows, staging_seconds):
        self.rows = rows
        self.staging_seconds = staging_seconds

    def open(self, shard):
        ready = time.monotonic() + self.staging_seconds
        while time.monotonic() < ready:
            time.sleep(0.1)
        return np.random.default_rng(shard).standard_normal((self.rows, 2048), dtype=np.float32)
