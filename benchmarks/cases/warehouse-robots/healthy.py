import random

import torch
from torch import nn

STEPS = 1500


class Replay:
    def __init__(self, capacity):
        self.floors = torch.empty(capacity, 2, 4, 64, 64)
        self.outcomes = {}
        self.written = 0

    def add(self, floor, action, reward, following):
        slot = self.written % len(self.floors)
        self.floors[slot, 0], self.floors[slot, 1] = floor, following
        self.outcomes[slot] = (action, reward)
        self.written += 1

    def sample(self, count):
        slots = random.choices(range(len(self.outcomes)), k=count)
        actions, rewards = zip(*(self.outcomes[slot] for slot in slots), strict=True)
        return self.floors[slots, 0], actions, rewards, self.floors[slots, 1]


def main():
    policy = nn.Sequential(nn.Conv2d(4, 12, 8, 4), nn.ReLU(), nn.Flatten(), nn.Linear(12 * 225, 5))
    optimizer = torch.optim.Adam(policy.parameters(), lr=1e-4)
    replay = Replay(1400)
    floor = torch.rand(4, 64, 64)
    for step in range(STEPS):
        for _ in range(4):
            action = random.randrange(5)
            following = floor.roll(action - 2, 2) * 0.9 + 0.1 * torch.rand_like(floor)
            replay.add(floor, action, following[0, 32, 32].item(), following)
            floor = following
        floors, actions, rewards, nexts = replay.sample(8)
        with torch.no_grad():
            target = torch.tensor(rewards) + 0.9 * policy(nexts).amax(1)
        values = policy(floors)[range(8), list(actions)]
        loss = nn.functional.smooth_l1_loss(values, target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 200 == 0:
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
