import torch
from pytorch_tabnet.tab_model import TabNetClassifier


def main():
    features = torch.randn(10_000, 54).numpy()
    labels = (features[:, 0] * features[:, 1] + features[:, 2] > 0).astype(int)
    model = TabNetClassifier(n_d=16, n_a=16, device_name="cpu")
    model.fit(
        features[:8192],
        labels[:8192],
        eval_set=[(features[8192:], labels[8192:])],
        max_epochs=8,
        patience=8,
        batch_size=512,
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
