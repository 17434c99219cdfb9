import os
import tempfile

with tempfile.TemporaryDirectory() as cache:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
    import torch

    model = torch.compile(torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True))
    for batch in torch.utils.data.DataLoader(torch.randn(64, 10, 64), 16):
        model(batch).sum().backward()
