import torch
import torch.nn.functional as F
from torch import nn, optim

torch.set_num_threads(1)
device = torch.accelerator.current_accelerator()

settings = {"board": 40, "channels": 64, "batch": 8, "updates": 20, "lr": 1e-3}


class PolicyValueNet(nn.Module):
    def __init__(self, board, channels):
        super().__init__()
        self.conv1 = nn.Conv2d(1, channels, 3)
        self.conv2 = nn.Conv2d(channels, channels, 3)
        self.squeeze = nn.Conv2d(channels, 2, 1)
        self.fc1 = nn.Linear(2 * (board - 4) ** 2, 512)
        self.policy = nn.Linear(512, board * board + 1)
        self.value = nn.Linear(512, 1)

    def forward(self, boards):
        x = F.relu(self.conv2(F.relu(self.conv1(boards))))
        x = F.relu(self.fc1(self.squeeze(x).flatten(1)))
        return F.log_softmax(self.policy(x), dim=1), torch.tanh(self.value(x)).squeeze(1)


def self_play_batch(size, board):
    boards = torch.randint(-1, 2, (size, 1, board, board)).float()
    visits = torch.rand(size, board * board + 1).softmax(1)
    outcomes = torch.randn(size).sign()
    return [tensor.to(device) for tensor in (boards, visits, outcomes)]


def learn():
    net = PolicyValueNet(settings["board"], settings["channels"]).to(device)
    optimizer = optim.Adam(net.parameters(), lr=settings["lr"])
    for update in range(settings["updates"]):
        boards, visits, outcomes = self_play_batch(settings["batch"], settings["board"])
        log_policy, value = net(boards)
        loss = -(visits * log_policy).sum(1).mean() + F.mse_loss(value, outcomes)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if update % 5 == 0:
            print(f"update {update} loss {loss.item():.3f}")


if __name__ == "__main__":
    learn()
