from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

FOLDS = 6


@contextmanager
def activations(model):
    seen = []

    def record(name, _module, _inputs, output):
        seen.append((name, output.detach()))

    with ExitStack() as stack:
        for name, module in model.named_children():
            if isinstance(module, nn.ReLU):
                stack.enter_context(module.register_forward_hook(partial(record, name)))
        yield seen


def run_fold(dataset, fold):
    rows = [i for i in range(len(dataset)) if i % FOLDS != fold]
    loader = DataLoader(
        Subset(dataset, rows), batch_size=40, shuffle=True, num_workers=2, persistent_workers=True
    )
    model = nn.Sequential(
        nn.Conv1d(1, 32, 7), nn.ReLU(), nn.Conv1d(32, 8, 5, 2), nn.ReLU(), nn.Flatten(), nn.Linear(984, 1)
    )
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        with activations(model) as seen:
            for spectra, age in loader:
                loss = nn.functional.mse_loss(model(spectra), age)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        idle = sum((output == 0).float().mean().item() for _, output in seen) / len(seen)
        seen.clear()
    return loss.item(), idle


def main():
    spectra = torch.randn(1600, 1, 256)
    dataset = TensorDataset(spectra, spectra[:, :, 100:120].mean(2))
    for fold in range(FOLDS):
        loss, idle = run_fold(dataset, fold)
        print(f"fold {fold} loss {loss:.4f} idle units {idle:.2f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
