import torch
import torch.nn.functional as F
from reporting import Progress, structural_similarity
from torch import nn


class Denoiser(nn.Module):
    def __init__(self, width=24):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(1, width, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(width, 1, 3, padding=1),
        )

    def forward(self, noisy):
        return noisy - self.body(noisy)


def batches(count):
    for _ in range(count):
        clean = F.interpolate(torch.rand(8, 1, 6, 6), size=32, mode="bilinear")
        yield clean + 0.1 * torch.randn_like(clean), clean


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = Denoiser()
    optimizer = torch.optim.Adam(model.parameters())
    progress = Progress()
    for step, (noisy, clean) in enumerate(batches(500), 1):
        restored = model(noisy)
        loss = F.l1_loss(restored, clean)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        progress.update(l1=loss.item(), ssim=structural_similarity(restored, clean))
        if step % 50 == 0:
            print(step, progress)


if __name__ == "__main__":
    main()
