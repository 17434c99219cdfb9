from functools import partial

import torch


def _rescale(grad, keep):
    return grad * keep


def child_tuning(layer, rate):
    """Update a random subset of the layer's weights."""
    keep = torch.ones_like(layer.weight).bernoulli_(1 - rate)
    return layer.weight.register_hook(partial(_rescale, keep=keep))
