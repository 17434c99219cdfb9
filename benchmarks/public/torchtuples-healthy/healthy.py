import torch
import torchtuples as tt


def main():
    features = torch.randn(12_000, 80)
    outcome = features[:, :8].sum(1, keepdim=True).tanh()
    network = tt.practical.MLPVanilla(80, [256, 128], 1, dropout=0.1)
    model = tt.Model(network, torch.nn.MSELoss(), tt.optim.Adam(1e-3), device="cpu")
    holdout = (features[10_000:], outcome[10_000:])
    model.fit(features[:10_000], outcome[:10_000], batch_size=256, epochs=25, val_data=holdout)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
