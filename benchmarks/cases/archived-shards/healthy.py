import torch
from archive import Archive
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, get_worker_info


class Events(IterableDataset):
    def __init__(self, archive, shards):
        self.archive = archive
        self.shards = shards

    def __iter__(self):
        worker = get_worker_info()
        for shard in range(worker.id, self.shards, worker.num_workers):
            for row in self.archive.open(shard):
                yield torch.tensor(row), int(row[:3].argmax())


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    loader = DataLoader(
        Events(Archive(rows=5120, staging_seconds=2.5), shards=4), batch_size=64, num_workers=2
    )
    model = nn.Sequential(nn.Linear(2048, 64), nn.ReLU(), nn.Linear(64, 3))
    optimizer = torch.optim.Adam(model.parameters())
    for step, (events, kinds) in enumerate(loader):
        loss = nn.functional.cross_entropy(model(events), kinds)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 40 == 0:
            print(f"step {step} loss {loss.item():.3f}", flush=True)


if __name__ == "__main__":
    main()
