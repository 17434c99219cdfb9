import torch
from ignite.engine import Events, create_supervised_evaluator, create_supervised_trainer
from ignite.metrics import Accuracy, Loss
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def digits(count):
    data = TensorDataset(torch.randn(count, 1, 28, 28), torch.randint(10, (count,)))
    return DataLoader(data, batch_size=64, shuffle=True)


def main():
    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, stride=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 6 * 6, 10),
    )
    criterion = nn.CrossEntropyLoss()
    trainer = create_supervised_trainer(model, torch.optim.Adam(model.parameters()), criterion)
    evaluator = create_supervised_evaluator(model, {"accuracy": Accuracy(), "loss": Loss(criterion)})
    holdout = digits(512)

    @trainer.on(Events.EPOCH_COMPLETED)
    def validate():
        print(trainer.state.epoch, evaluator.run(holdout).metrics)

    trainer.run(digits(4096), max_epochs=12)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
