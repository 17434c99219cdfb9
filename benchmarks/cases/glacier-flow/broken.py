import torch
from physics import flux_divergence, note, scoring
from torch import nn

STEPS = 640


def terrain(count):
    coarse = torch.rand(count, 2, 8, 8)
    fields = nn.functional.interpolate(coarse, size=64, mode="bilinear")
    dy, dx = torch.gradient(fields[:, 0], dim=(1, 2))
    return fields, -10 * torch.stack([dx, dy], dim=1) * fields[:, 1:]


def main():
    model = nn.Sequential(nn.Conv2d(2, 8, 3, padding=1), nn.GELU(), nn.Conv2d(8, 2, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    with scoring() as card:
        for step in range(STEPS):
            fields, target = terrain(6)
            velocity = model(fields)
            loss = nn.functional.huber_loss(velocity, target)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            note(loss=loss.detach(), divergence=flux_divergence(velocity, fields[:, 1:]))
            if step % 50 == 0:
                print(step, card)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
