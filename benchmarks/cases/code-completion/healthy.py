import subprocess
import sys
import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


def external_score():
    command = [sys.executable, "-c", "import time; time.sleep(4); print(0.42)"]
    return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def main():
    tokens = torch.randint(200, (1600, 17))
    data = torch.utils.data.TensorDataset(tokens[:, :-1], tokens[:, -1])
    loader = DataLoader(data, batch_size=32, shuffle=True, num_workers=2, persistent_workers=True)
    model = nn.Sequential(nn.Embedding(200, 32), nn.Flatten(), nn.Linear(512, 200))
    optimizer = torch.optim.AdamW(model.parameters())
    for epoch in range(2):
        for step, (prefix, target) in enumerate(loader):
            loss = F.cross_entropy(model(prefix), target)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            time.sleep(0.01)
            if (epoch, step) == (1, 10):
                print(f"pass rate {external_score():.2f}")
        print(f"epoch {epoch} loss {loss.item():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
