import pandas as pd
import torch
from cohort import Cohort, folds
from torch import nn
from torch.utils.data import DataLoader, Subset

MARKERS = 4096


def run_fold(cohort, train_rows, valid_rows):
    options = {"batch_size": 96, "num_workers": 2, "persistent_workers": True}
    train = DataLoader(Subset(cohort, train_rows), shuffle=True, **options)
    valid = DataLoader(Subset(cohort, valid_rows), **options)
    model = nn.Sequential(nn.Linear(MARKERS, 32), nn.ReLU(), nn.Linear(32, 2))
    optimizer = torch.optim.AdamW(model.parameters())
    for epoch in range(2):
        for markers, outcomes in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(markers), outcomes).backward()
            optimizer.step()
        with torch.no_grad():
            correct = sum((model(markers).argmax(1) == outcomes).sum().item() for markers, outcomes in valid)
        yield {"epoch": epoch, "accuracy": correct / len(valid_rows)}


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    cohort = Cohort(7000, MARKERS)
    results = []
    for train_rows, valid_rows in folds(len(cohort), 5):
        results.extend(run_fold(cohort, train_rows, valid_rows))
    print(pd.DataFrame(results).groupby("epoch").accuracy.mean().to_string())


if __name__ == "__main__":
    main()
