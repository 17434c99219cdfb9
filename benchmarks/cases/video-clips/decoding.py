from collections import OrderedDict

import numpy as np


class VideoReader:
    def __init__(self, budget):
        self.budget = budget
        self.used = 0
        self.decoded = OrderedDict()

    def frames(self, video):
        if video not in self.decoded:
            rng = np.random.default_rng(video)
            self.decoded[video] = rng.integers(0, 128 + 40 * (video % 3), (24, 32, 32, 3), dtype=np.uint8)
            self.used += self.decoded[video].nbytes
        self.decoded.move_to_end(video)
        while self.used > self.budget:
            self.used -= self.decoded.popitem(last=False)[1].nbytes
        return self.decoded[video]
