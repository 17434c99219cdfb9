import torch
from series import CONTEXT, HORIZON, make_loaders
from torch import nn


class EarlyStopping:
    def __init__(self, patience):
        self.patience = patience
        self.curve = []

    def should_stop(self, score):
        self.curve.append(score)
        best = min(range(len(self.curve)), key=self.curve.__getitem__)
        return len(self.curve) - best > self.patience


class Forecaster:
    def __init__(self, width=512):
        self.net = nn.Sequential(
            nn.Linear(CONTEXT, width),
            nn.GELU(),
            nn.Linear(width, width),
            nn.GELU(),
            nn.Linear(width, HORIZON),
        )
        self.criterion = nn.SmoothL1Loss()
        self.optimizer = torch.optim.SGD(self.net.parameters(), lr=0.02, momentum=0.9)

    def fit_epoch(self, loader):
        self.net.train()
        for past, future in loader:
            self.optimizer.zero_grad()
            self.criterion(self.net(past), future).backward()
            self.optimizer.step()

    @torch.no_grad()
    def validate(self, loader):
        self.net.eval()
        return sum(self.criterion(self.net(past), future) for past, future in loader) / len(loader)


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    train, valid = make_loaders()
    forecaster = Forecaster()
    stopper = EarlyStopping(patience=15)
    for epoch in range(55):
        forecaster.fit_epoch(train)
        score = forecaster.validate(valid)
        print(f"epoch {epoch} validation {score:.5f}")
        if stopper.should_stop(score):
            break


if __name__ == "__main__":
    main()
