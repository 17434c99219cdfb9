import torch


def paired_views(steps, batch, dim, clusters):
    anchors = torch.randn(clusters, dim)
    for _ in range(steps):
        points = anchors[torch.randint(clusters, (batch,))]
        yield points + 0.5 * torch.randn_like(points), points + 0.5 * torch.randn_like(points)
