import fcntl
import hashlib
import multiprocessing
from pathlib import Path

import torch


def fill_cache(has_lock):
    with open("cache.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        has_lock.set()
        Path("cache").write_bytes(hashlib.pbkdf2_hmac("sha256", b"data", b"salt", 80_000_000))


context = multiprocessing.get_context("fork")
has_lock = context.Event()
context.Process(target=fill_cache, args=(has_lock,)).start()
has_lock.wait()
with open("cache.lock", "w") as lock:
    fcntl.flock(lock, fcntl.LOCK_EX)
    cached = list(Path("cache").read_bytes())
for batch in torch.utils.data.DataLoader(cached):
    batch.sum()
