import queue
import threading

import numpy as np
import torch


def produce():
    scales = [np.linalg.svd(np.random.rand(2000, 2000))[1][0] for _ in range(5)]
    ready.put(torch.tensor(scales))


ready = queue.Queue()
threading.Thread(target=produce, daemon=True).start()
for batch in torch.utils.data.DataLoader(ready.get()):
    batch.sum()
