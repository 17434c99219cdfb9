import numpy as np
import pandas as pd
from torch.utils.data import Dataset


def load_reviews(rows, seed=0):
    rng = np.random.default_rng(seed)
    stars = rng.integers(0, 5, rows)
    phrases = ["awful fit", "not great", "it is okay", "works well", "love this"]
    body = [f"order {i}: {(phrases[s] + ' ') * 18}".encode() for i, s in enumerate(stars)]
    return pd.DataFrame({"body": body, "stars": stars})


class TextColumn(Dataset):
    def __init__(self, frame, text, target, dtype=None):
        self.texts = frame[text].to_numpy(dtype=dtype)
        self.targets = frame[target].to_numpy(dtype=np.int64, copy=True)

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, index):
        raw = self.texts[index]
        counts = np.bincount(np.frombuffer(raw, dtype=np.uint8), minlength=128)
        return (counts / len(raw)).astype(np.float32), self.targets[index]
