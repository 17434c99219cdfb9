import hashlib
import multiprocessing

import torch


def fingerprint(rounds):
    return hashlib.pbkdf2_hmac("sha256", b"shard", b"salt", rounds)[0]


with multiprocessing.get_context("fork").Pool(2) as pool:
    labels = pool.map(fingerprint, [1000, 1000, 80_000_000], chunksize=1)
for batch in torch.utils.data.DataLoader(labels):
    batch.sum()
