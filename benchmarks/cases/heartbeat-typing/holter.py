import time
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Beat:
    patient: int
    loss: float
    waveform: np.ndarray


def recordings(count):
    for patient in range(count):
        rng = np.random.default_rng(patient)
        time.sleep(0.035)
        yield patient, rng.standard_normal(450_000, dtype=np.float32), rng.integers(0, 449_000, 32)
