import random
from collections import deque

import torch
import torch.nn.functional as F
from gallery import contact_sheet
from torch import nn

PIXELS = 48 * 48


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    random.seed(0)
    generator = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, PIXELS), nn.Sigmoid())
    critic = nn.Sequential(nn.Linear(PIXELS, 64), nn.LeakyReLU(0.2), nn.Linear(64, 1))
    generator_optimizer = torch.optim.Adam(generator.parameters(), lr=2e-4)
    critic_optimizer = torch.optim.Adam(critic.parameters(), lr=2e-4)
    pool = deque(maxlen=220)
    sheets = {}
    for step in range(800):
        real = F.interpolate(torch.rand(40, 1, 4, 4), size=48, mode="bilinear").flatten(1)
        fake = generator(torch.randn(40, 32))
        descend(generator_optimizer, F.softplus(-critic(fake)).mean())
        pool.append(fake.detach())
        descend(
            critic_optimizer, (F.softplus(critic(random.choice(pool))) + F.softplus(-critic(real))).mean()
        )
        if step % 80 == 0:
            sheets[step] = contact_sheet(pool[-1])
    print(f"{len(sheets)} sheets, {sum(map(len, sheets.values()))} bytes")


if __name__ == "__main__":
    main()
