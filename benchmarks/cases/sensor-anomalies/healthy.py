from dataclasses import dataclass

import torch
from recording import Recording
from torch import nn


@dataclass
class Suspect:
    step: int
    error: float
    window: torch.Tensor


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    recording = Recording(samples=2_000_000, channels=16, window=64)
    model = nn.Sequential(nn.Linear(1024, 128), nn.Tanh(), nn.Linear(128, 1024))
    optimizer = torch.optim.Adam(model.parameters())
    suspects = []
    for step in range(1800):
        windows = recording.draw(48)
        batch = torch.stack(windows).flatten(1)
        errors = (model(batch) - batch).square().mean(1)
        optimizer.zero_grad()
        errors.mean().backward()
        optimizer.step()
        worst = errors.argmax().item()
        suspects.append(Suspect(step, errors[worst].item(), windows[worst]))
    top = max(suspects[len(suspects) // 2 :], key=lambda suspect: suspect.error)
    print(f"step {top.step} error {top.error:.3f} peak {top.window.abs().max():.2f}")


if __name__ == "__main__":
    main()
