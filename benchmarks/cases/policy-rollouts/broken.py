from collections import deque

import torch
from arena import ACTIONS, PIXELS, Arena
from torch import nn
from torch.distributions import Categorical


class Returns:
    def __init__(self, rollout):
        self.rollout = rollout

    def advantages(self):
        rewards = self.rollout.rewards
        return (rewards - rewards.mean()) / (rewards.std() + 1e-6)


class Rollout:
    def __init__(self, horizon, players):
        self.frames = torch.empty(horizon, players, PIXELS)
        self.actions = torch.empty(horizon, players, dtype=torch.long)
        self.rewards = torch.empty(horizon, players)
        self.returns = Returns(self)


@torch.no_grad()
def collect(arena, policy, horizon=16):
    rollout = Rollout(horizon, arena.players)
    for t in range(horizon):
        rollout.frames[t] = arena.observe()
        rollout.actions[t] = Categorical(logits=policy(rollout.frames[t])).sample()
        rollout.rewards[t] = arena.act(rollout.actions[t])
    return rollout


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    arena = Arena(players=12)
    policy = nn.Sequential(nn.Linear(PIXELS, 192), nn.Tanh(), nn.Linear(192, ACTIONS))
    optimizer = torch.optim.Adam(policy.parameters(), lr=1e-4)
    recent = deque(maxlen=20)
    for update in range(360):
        recent.append(collect(arena, policy))
        newest = recent[-1]
        log_probs = Categorical(logits=policy(newest.frames)).log_prob(newest.actions)
        optimizer.zero_grad()
        (-log_probs * newest.returns.advantages()).mean().backward()
        optimizer.step()
        if update % 40 == 0:
            reward = sum(r.rewards.mean().item() for r in recent) / len(recent)
            print(f"update {update} reward {reward:.3f}")


if __name__ == "__main__":
    main()
