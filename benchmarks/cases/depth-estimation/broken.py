import torch
from rooms import Rooms
from torch import nn
from torch.utils.data import DataLoader


class Calibration:
    def __init__(self):
        self.depths = []

    def observe(self, batch):
        self.depths.append(batch["depth"])

    def mean_depth(self):
        return sum(torch.as_tensor(depth).mean().item() for depth in self.depths) / len(self.depths)


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    loader = DataLoader(Rooms(1600), batch_size=8, shuffle=True, num_workers=2)
    model = nn.Sequential(nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 4, 3, 1, 1), nn.PixelShuffle(2))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    calibration = Calibration()
    for epoch in range(3):
        for batch in loader:
            loss = nn.functional.l1_loss(model(batch["image"]), batch["depth"].log())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            calibration.observe(batch)
        print(f"epoch {epoch} loss {loss.item():.3f}")
    print(f"mean depth {calibration.mean_depth():.2f} m")


if __name__ == "__main__":
    main()
