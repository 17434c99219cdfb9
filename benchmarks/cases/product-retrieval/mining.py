from dataclasses import dataclass

import numpy as np


@dataclass
class Shortlist:
    queries: np.ndarray
    products: np.ndarray

    def recall(self):
        return float((self.products == self.queries[:, None]).any(1).mean())


def nearest(queries, catalogue, k):
    order = np.argsort(-(queries @ catalogue.T), axis=1)
    return order[:, :k]
