import torch


class IoU:
    def __init__(self):
        self.predictions = []

    def update(self, logits, masks):
        self.predictions.append(torch.stack([logits.detach().sigmoid(), masks]))

    def compute(self, threshold=0.5):
        overlap = union = 0
        for scores, masks in self.predictions:
            found, true = scores > threshold, masks > 0
            overlap += (found & true).sum().item()
            union += (found | true).sum().item()
        return overlap / max(union, 1)

    def reset(self):
        self.predictions.clear()


class Trainer:
    def __init__(self, epochs):
        self.epochs = epochs

    def fit(self, task, train, valid):
        optimizer = task.configure_optimizer()
        for epoch in range(self.epochs):
            task.train()
            for batch in train():
                optimizer.zero_grad()
                task.training_step(batch).backward()
                optimizer.step()
            task.eval()
            with torch.no_grad():
                for batch in valid():
                    task.validation_step(batch)
            task.on_epoch_end(epoch)
