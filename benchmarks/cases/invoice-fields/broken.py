import numpy as np
import pandas as pd
import torch
from lineage import make_auditor
from torch import nn

STEPS = 400
FIELDS = np.array(["total", "vendor", "date", "tax", "iban", "other"])


def main():
    model = nn.Sequential(nn.Linear(96, 128), nn.ReLU(), nn.Linear(128, 6))
    optimizer = torch.optim.Adam(model.parameters())
    audit, recent_accuracy = make_auditor()
    for step in range(STEPS):
        boxes = torch.randn(768, 96)
        labels = boxes[:, :6].argmax(1)
        logits = model(boxes)
        loss = nn.functional.cross_entropy(logits, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        confidence, guess = logits.detach().softmax(1).max(1)
        audit(
            pd.DataFrame(
                {
                    "box": [f"scans/{step:06d}/page-1.png#{i}" for i in range(len(boxes))],
                    "field": FIELDS[labels.numpy()],
                    "guess": FIELDS[guess.numpy()],
                    "confidence": confidence.numpy(),
                }
            )
        )
        if step % 100 == 0:
            print(f"step {step} accuracy {recent_accuracy():.3f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
