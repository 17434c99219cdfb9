import torch

ACTIONS = 4
PIXELS = 32 * 32


class Arena:
    def __init__(self, players):
        self.players = players
        self.sprites = torch.randn(ACTIONS, PIXELS)
        self.goals = torch.zeros(players, dtype=torch.long)

    def observe(self):
        self.goals = torch.randint(ACTIONS, (self.players,))
        return 0.1 * self.sprites[self.goals] + torch.rand(self.players, PIXELS) - 0.5

    def act(self, actions):
        return (actions == self.goals).float()
