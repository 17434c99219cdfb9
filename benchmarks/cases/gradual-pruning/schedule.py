import torch


def cubic_sparsity(progress, final):
    return final * (1 - (1 - progress) ** 3)


def magnitude_mask(weight, sparsity):
    magnitudes = weight.detach().abs()
    threshold = torch.quantile(magnitudes.flatten()[::17], sparsity)
    return (magnitudes >= threshold).to(weight.dtype)
