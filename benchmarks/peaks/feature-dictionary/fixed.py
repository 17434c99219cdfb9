import torch
from torch import nn

torch.set_num_threads(1)

WIDTH, FEATURES = 512, 1024
TOKENS_PER_ROUND = 220_000


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(WIDTH, FEATURES)
        self.decode = nn.Linear(FEATURES, WIDTH)

    def forward(self, x):
        code = self.encode(x).relu()
        return self.decode(code), code


@torch.no_grad()
def harvest(source, count):
    store = torch.empty(count, WIDTH)
    for rows in store.split(4096):
        rows.copy_(source(torch.randint(5000, (len(rows),))))
    return store


source = nn.Sequential(nn.Embedding(5000, 64), nn.Linear(64, WIDTH), nn.GELU()).eval()
autoencoder = Autoencoder()
optimizer = torch.optim.Adam(autoencoder.parameters(), lr=4e-4)

for cycle in range(3):
    activations = harvest(source, TOKENS_PER_ROUND)
    for _ in range(40):
        x = activations[torch.randint(TOKENS_PER_ROUND, (256,))]
        rebuilt, code = autoencoder(x)
        loss = (rebuilt - x).square().mean() + 1e-3 * code.mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    del activations
    print(f"round {cycle}: loss {loss.item():.4f}, active {(code > 0).float().mean():.2f}")
