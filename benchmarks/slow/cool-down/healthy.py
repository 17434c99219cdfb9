import time

import torch

for pause in (12, 0):
    for batch in torch.utils.data.DataLoader(torch.randn(64, 8), 16):
        batch.sum()
    time.sleep(pause)
