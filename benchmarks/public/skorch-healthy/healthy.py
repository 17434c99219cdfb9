import torch
from skorch import NeuralNetClassifier
from torch import nn


def main():
    features = torch.randn(10_000, 100)
    labels = features[:, :5].argmax(1)
    module = nn.Sequential(
        nn.Linear(100, 256), nn.ReLU(), nn.Dropout(0.2), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 5)
    )
    net = NeuralNetClassifier(
        module, criterion=nn.CrossEntropyLoss, optimizer=torch.optim.Adam, lr=1e-3, max_epochs=12
    )
    net.fit(features.numpy(), labels.numpy())


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
