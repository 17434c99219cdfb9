import numpy as np
from PIL import Image
from torch.utils.data import Dataset


class Rooms(Dataset):
    def __init__(self, count, size=80):
        self.count = count
        self.size = size

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        rng = np.random.default_rng(index)
        coarse = Image.fromarray(rng.uniform(1, 8, (5, 5)).astype(np.float32))
        depth = np.array(coarse.resize((self.size, self.size), Image.Resampling.BILINEAR))[None]
        return {"image": 1 / depth + 0.02 * rng.random(depth.shape, dtype=np.float32), "depth": depth}
