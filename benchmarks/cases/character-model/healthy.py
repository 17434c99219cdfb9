import torch
from recurrent import CharModel
from torch import nn

SYMBOLS = 60
WINDOW = 120


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = CharModel(SYMBOLS, width=160)
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    current = torch.randint(SYMBOLS, (128,))
    losses, curve = [], []
    for position in range(1, 20 * WINDOW + 1):
        following = (current * 7 + torch.randint(3, current.shape)) % SYMBOLS
        losses.append(nn.functional.cross_entropy(model(current), following))
        current = following
        if position % WINDOW == 0:
            total = torch.stack(losses).mean()
            optimizer.zero_grad()
            total.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            model.truncate()
            losses.clear()
            curve.append(total.item())
    print("loss", " ".join(f"{value:.2f}" for value in curve[::4]))


if __name__ == "__main__":
    main()
