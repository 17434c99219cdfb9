import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)
torch.manual_seed(0)
device = torch.accelerator.current_accelerator()

SIZE, STRIDE, SCALES = 256, 4, (8, 16, 32, 64)


class Survey(Dataset):
    def __init__(self):
        self.vehicles = [900 if tile == 43 else 4 + tile * 7 % 15 for tile in range(60)]

    def __len__(self):
        return len(self.vehicles)

    def __getitem__(self, index):
        corners = torch.rand(self.vehicles[index], 2) * (SIZE - 32)
        boxes = torch.cat([corners, corners + 8 + 24 * torch.rand_like(corners)], 1)
        return {"image": torch.rand(3, SIZE, SIZE), "boxes": boxes}


def make_anchors():
    steps = torch.arange(STRIDE / 2, SIZE, STRIDE)
    centres = torch.cartesian_prod(steps, steps).flip(1)
    return torch.cat([torch.cat([centres - scale / 2, centres + scale / 2], 1) for scale in SCALES])


def area(b):
    return (b[:, 2] - b[:, 0]) * (b[:, 3] - b[:, 1])


def box_iou(a, b):
    top_left = torch.maximum(a[:, None, :2], b[:, :2])
    bottom_right = torch.minimum(a[:, None, 2:], b[:, 2:])
    overlap = (bottom_right - top_left).clamp(min=0).prod(2)
    return overlap / (area(a)[:, None] + area(b) - overlap)


def assign(boxes, anchors):
    best = torch.stack([box_iou(part, anchors).amax(0) for part in boxes.split(50)]).amax(0)
    return (best > 0.5).float()


def main():
    anchors = make_anchors().to(device)
    detector = nn.Sequential(
        nn.Conv2d(3, 16, 3, 2, 1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, 2, 1),
        nn.ReLU(),
        nn.Conv2d(32, len(SCALES), 1),
    ).to(device)
    optimizer = torch.optim.SGD(detector.parameters(), lr=0.01, momentum=0.9)
    loader = DataLoader(Survey(), batch_size=1)
    for step, sample in enumerate(loader):
        objectness = detector(sample["image"].to(device)).flatten()
        wanted = assign(sample["boxes"][0].to(device), anchors)
        loss = nn.functional.binary_cross_entropy_with_logits(objectness, wanted)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
