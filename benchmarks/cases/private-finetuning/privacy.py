from contextlib import contextmanager

import torch


@contextmanager
def noisy_gradients(layer, sigma):
    noise = torch.randn_like(layer.weight) * sigma

    def perturb(grad):
        return grad + noise

    yield layer.weight.register_hook(perturb)
