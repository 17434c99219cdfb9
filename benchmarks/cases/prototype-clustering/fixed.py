import torch
import torch.nn.functional as F
from torch import nn
from views import paired_views


def encoder(dim, width, prototypes):
    return nn.Sequential(nn.Linear(dim, width), nn.GELU(), nn.Linear(width, prototypes))


class CentredLoss(nn.Module):
    def __init__(self, prototypes, momentum=0.9):
        super().__init__()
        self.momentum = momentum
        self.register_buffer("centres", torch.zeros(prototypes))

    def forward(self, student, teacher):
        targets = F.softmax((teacher - self.centres) / 0.05, dim=1).detach()
        batch_mean = teacher.detach().mean(0)
        self.centres = self.momentum * self.centres + (1 - self.momentum) * batch_mean
        return F.cross_entropy(student / 0.1, targets)


class SelfDistillation(nn.Module):
    def __init__(self, dim=64, prototypes=128):
        super().__init__()
        self.student = nn.Sequential(encoder(dim, 1024, 512), nn.GELU(), nn.Linear(512, prototypes))
        self.teacher = encoder(dim, 256, prototypes)
        self.criterion = CentredLoss(prototypes)

    def forward(self, first, second):
        return self.criterion(self.student(first), self.teacher(second))


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = SelfDistillation()
    optimizer = torch.optim.AdamW(model.student.parameters(), lr=3e-4)
    for step, (first, second) in enumerate(paired_views(600, batch=96, dim=64, clusters=20)):
        loss = model(first, second)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step} loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
