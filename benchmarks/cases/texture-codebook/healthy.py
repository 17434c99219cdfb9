import time

import torch
import torch.nn.functional as F
from torch import nn
from tqdm import tqdm


@torch.no_grad()
def fit_projection(backbone):
    features = []
    with backbone[1].register_forward_hook(lambda module, args, output: features.append(output)):
        for _ in range(70):
            backbone(torch.rand(8, 3, 48, 48))
            time.sleep(0.022)
    covariance = sum(torch.cov(f.transpose(0, 1).flatten(1)) for f in features)
    return torch.linalg.eigh(covariance).eigenvectors[:, -8:]


def main():
    backbone = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    backbone.requires_grad_(False)
    projection = fit_projection(backbone)
    head = nn.Linear(8, 5)
    optimizer = torch.optim.Adam(head.parameters())
    for _ in tqdm(range(130), mininterval=2):
        codes = backbone(torch.rand(8, 3, 48, 48)) @ projection
        loss = F.cross_entropy(head(codes), torch.randint(5, (8,)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(0.022)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()
