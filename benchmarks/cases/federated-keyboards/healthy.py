import copy
import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Keystrokes(Dataset):
    def __init__(self, client):
        self.keys = torch.randint(60, (48, 9), generator=torch.Generator().manual_seed(client))

    def __len__(self):
        return len(self.keys)

    def __getitem__(self, index):
        time.sleep(0.007)
        return self.keys[index, :-1], self.keys[index, -1]


def client_update(server, client):
    model = copy.deepcopy(server)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for context, key in DataLoader(Keystrokes(client), batch_size=8, num_workers=2, persistent_workers=True):
        loss = F.cross_entropy(model(context), key)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return model.state_dict()


def main():
    server = nn.Sequential(
        nn.Embedding(60, 128), nn.Flatten(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 60)
    )
    for cycle in range(5):
        states = [client_update(server, 4 * cycle + client) for client in range(4)]
        server.load_state_dict({name: sum(s[name] for s in states) / len(states) for name in states[0]})
        print(f"round {cycle} averaged")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
