"""Train a tagger with torchbearer and check its predictions on held-out data after each round."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchbearer import Trial

torch.manual_seed(0)
torch.set_num_threads(1)

mixing = torch.randn(64, 512)
train_x, test_x = torch.randn(1024, 64), torch.randn(4096, 64)
train_y, test_y = (train_x @ mixing > 0).float(), (test_x @ mixing > 0).float()

model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 512))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
trial = Trial(model, optimizer, nn.BCEWithLogitsLoss(), verbose=0)
trial.with_train_data(train_x, train_y, batch_size=128)
trial.with_test_generator(DataLoader(TensorDataset(test_x, test_y), batch_size=512))

for epoch in range(1, 25):
    trial.run(epochs=epoch)
    mean_logit = trial.predict().mean().item()
    print(f"epoch {epoch}: mean logit {mean_logit:.4f}")
