"""Train a small classifier and score it with NeuroBench after each epoch."""

import torch
from neurobench.benchmarks import Benchmark
from neurobench.models import TorchModel
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
torch.set_num_threads(1)

features = torch.randn(4096, 256)
labels = (features @ torch.randn(256, 10)).argmax(dim=1)
train_loader = DataLoader(TensorDataset(features[512:], labels[512:]), batch_size=64, shuffle=True)
test_loader = DataLoader(TensorDataset(features[:512], labels[:512]), batch_size=128)

net = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))
optimizer = torch.optim.Adam(net.parameters(), lr=1e-3)


def predicted_class(logits):
    return logits.argmax(dim=1)


for epoch in range(18):
    net.train()
    for inputs, targets in train_loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(inputs), targets).backward()
        optimizer.step()

    metrics = [["parameter_count"], ["classification_accuracy", "activation_sparsity"]]
    benchmark = Benchmark(TorchModel(net), test_loader, [], [predicted_class], metrics)
    print(epoch, benchmark.run(quiet=True))
