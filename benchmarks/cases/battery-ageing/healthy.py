import gc

import torch
from plots import save_curves
from torch import nn

EPOCHS = 9


def main():
    model = nn.Sequential(nn.Linear(120, 256), nn.SiLU(), nn.Linear(256, 1), nn.Flatten(0))
    optimizer = torch.optim.Adam(model.parameters())
    history = []
    for epoch in range(EPOCHS):
        for _ in range(80):
            voltage = torch.randn(256, 120)
            capacity = voltage[:, :30].mean(1).tanh()
            predicted = model(voltage)
            loss = nn.functional.mse_loss(predicted, capacity)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            history.append(loss.item())
        save_curves("progress.png", history, predicted.detach().numpy(), capacity.numpy())
        if epoch % 3 == 2:
            gc.collect()
        print(f"epoch {epoch} loss {history[-1]:.4f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
