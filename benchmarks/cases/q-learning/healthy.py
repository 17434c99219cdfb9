import random

import torch
from replay import Replay
from torch import nn


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    random.seed(0)
    network = nn.Sequential(nn.Linear(2048, 96), nn.ReLU(), nn.Linear(96, 4))
    optimizer = torch.optim.RMSprop(network.parameters(), lr=2e-4)
    replay = Replay(capacity=600)
    for step in range(1400):
        state = torch.randn(24, 2048)
        with torch.no_grad():
            greedy = network(state).argmax(1)
        action = torch.where(torch.rand(24) < 0.2, torch.randint(4, (24,)), greedy)
        replay.push(state, action, (action == state[:, :4].argmax(1)).float())
        batch = replay.sample(3)
        values = network(batch.state).gather(1, batch.action[:, None]).squeeze(1)
        loss = nn.functional.smooth_l1_loss(values, batch.reward)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 200 == 0:
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
