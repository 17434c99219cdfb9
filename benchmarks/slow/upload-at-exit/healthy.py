import lzma
import os
import threading

import torch

for batch in torch.utils.data.DataLoader(torch.randn(64, 8), 16):
    batch.sum()
threading.Thread(target=lzma.compress, args=(os.urandom(40_000_000),)).start()
