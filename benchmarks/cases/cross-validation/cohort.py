import numpy as np
from torch.utils.data import Dataset


class Cohort(Dataset):
    def __init__(self, patients, markers):
        self.table = np.random.default_rng(0).standard_normal((patients, markers), dtype=np.float32)
        self.outcomes = (self.table[:, :8].sum(1) > 0).astype(np.int64)

    def __len__(self):
        return len(self.table)

    def __getitem__(self, index):
        return self.table[index], self.outcomes[index]


def folds(count, k):
    parts = np.array_split(np.random.default_rng(1).permutation(count), k)
    for held_out in range(k):
        yield np.concatenate(parts[:held_out] + parts[held_out + 1 :]), parts[held_out]
