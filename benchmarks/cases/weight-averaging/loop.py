import torch
import torch.nn.functional as F


def fit(model, inputs, labels, steps, every, callbacks):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    split = len(inputs) - 512
    for step in range(1, steps + 1):
        rows = torch.randint(split, (128,))
        optimizer.zero_grad()
        F.cross_entropy(model(inputs[rows]), labels[rows]).backward()
        optimizer.step()
        if step % every == 0:
            with torch.no_grad():
                score = F.cross_entropy(model(inputs[split:]), labels[split:]).item()
            for callback in callbacks:
                callback(model, step, score)
