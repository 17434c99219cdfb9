import logging

import runlog
import torch
from torch import nn

log = logging.getLogger("fraud.train")


def transactions(steps, batch=384):
    rule = torch.randn(40)
    for step in range(steps):
        features = torch.randn(batch, 40)
        yield torch.arange(step * batch, (step + 1) * batch), features, (features @ rule > 8).float()


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    alerts = runlog.FailureContext()
    runlog.configure("fraud", alerts)
    model = nn.Sequential(nn.Linear(40, 256), nn.ReLU(), nn.Linear(256, 192), nn.ReLU(), nn.Linear(192, 1))
    criterion = nn.BCEWithLogitsLoss(reduction="none", pos_weight=torch.tensor(5.0))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-4)
    for step, (ids, features, labels) in enumerate(transactions(1700)):
        scores = model(features).squeeze(1)
        losses = criterion(scores, labels)
        log.debug("ids %s scores %s losses %s", ids.tolist(), scores.tolist(), losses.tolist())
        if not losses.isfinite().all():
            log.error("non-finite loss at step %d", step)
            continue
        optimizer.zero_grad()
        losses.mean().backward()
        optimizer.step()
        if step % 200 == 0:
            log.info("step %d loss %.4f", step, losses.mean().item())


if __name__ == "__main__":
    main()
