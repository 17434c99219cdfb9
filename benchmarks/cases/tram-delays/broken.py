from functools import partial

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

WEEKS = 12


def trips(count):
    stops = torch.randn(count, 24, 8)
    return TensorDataset(stops, stops[:, -6:, 0].sum(1, keepdim=True))


class DelayNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(8, 64, batch_first=True)
        self.out = nn.Linear(64, 1)

    def forward(self, stops):
        return self.out(self.rnn(stops)[1][0])


@torch.no_grad()
def mean_error(model, loader):
    return sum((model(x) - y).abs().mean().item() for x, y in loader) / len(loader)


def main():
    model = DelayNet()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    backtests = {}
    for week in range(WEEKS):
        for stops, delay in DataLoader(trips(1280), batch_size=64, shuffle=True):
            loss = nn.functional.l1_loss(model(stops), delay)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        holdout = DataLoader(trips(256), batch_size=64, num_workers=1, persistent_workers=True)
        backtests[week] = partial(mean_error, loader=holdout)
        print(f"week {week} error {backtests[week](model):.3f}")
    print(f"first week, final model: {backtests[0](model):.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
