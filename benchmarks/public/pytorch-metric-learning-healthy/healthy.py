import torch
from pytorch_metric_learning import losses, miners, samplers, trainers
from torch import nn
from torch.utils.data import TensorDataset


def main():
    labels = torch.arange(6000) % 100
    features = torch.randn(100, 256)[labels] + 3 * torch.randn(6000, 256)
    trunk = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 64))
    trainer = trainers.MetricLossOnly(
        models={"trunk": trunk},
        optimizers={"trunk_optimizer": torch.optim.Adam(trunk.parameters())},
        batch_size=128,
        loss_funcs={"metric_loss": losses.MultiSimilarityLoss()},
        mining_funcs={"tuple_miner": miners.MultiSimilarityMiner()},
        dataset=TensorDataset(features, labels),
        sampler=samplers.MPerClassSampler(labels, m=4, length_before_new_iter=6000),
        dataloader_num_workers=0,
    )
    trainer.train(num_epochs=8)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
