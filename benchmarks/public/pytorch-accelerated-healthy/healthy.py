import torch
from pytorch_accelerated import Trainer
from torch import nn
from torch.utils.data import TensorDataset


def recordings(count):
    signals = torch.randn(count, 6, 256)
    return TensorDataset(signals, signals.mean(2).argmax(1))


def main():
    model = nn.Sequential(
        nn.Conv1d(6, 32, 7, stride=2),
        nn.BatchNorm1d(32),
        nn.ReLU(),
        nn.Conv1d(32, 32, 5, stride=2),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
        nn.Linear(32, 6),
    )
    trainer = Trainer(model, nn.CrossEntropyLoss(), torch.optim.AdamW(model.parameters()))
    trainer.train(
        train_dataset=recordings(2560),
        eval_dataset=recordings(512),
        num_epochs=12,
        per_device_batch_size=64,
        train_dataloader_kwargs={"num_workers": 0},
        eval_dataloader_kwargs={"num_workers": 0},
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
