from dataclasses import dataclass

import numpy as np


@dataclass
class Mention:
    entity: int
    context: list


def read_mentions(count, width=40):
    rng = np.random.default_rng(0)
    for _ in range(count // 1000):
        for row in rng.integers(300, 5000, (1000, width)).tolist():
            yield Mention(row[0] % 16, row)
