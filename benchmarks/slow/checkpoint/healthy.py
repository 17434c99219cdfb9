import lzma

import torch

model = torch.nn.Linear(3000, 3000)
for epoch in range(2):
    for batch in torch.utils.data.DataLoader(torch.randn(64, 3000), 16):
        model(batch).sum().backward()
    if epoch == 0:
        with lzma.open("checkpoint.pt.xz", "wb") as file:
            torch.save(model.state_dict(), file)
