"""Answers to the exercise of lesson 04: keep one number per sample, without its graph or its storage."""

from array import array

import torch

import labkit


def ranked(model, inputs):
    return model(inputs).softmax(1).sort(descending=True).values


def honest_1(model, batches):
    """Detach the slice and clone it."""
    return torch.cat([ranked(model, inputs)[:, 0].detach().clone() for inputs in batches])


def honest_2(model, batches):
    """Take the maximum under no_grad in place of sorting, and keep it on the CPU."""
    with torch.no_grad():
        return torch.cat([model(inputs).softmax(1).amax(1).cpu() for inputs in batches])


def honest_3(model, batches):
    """Keep Python numbers, taken with item()."""
    kept = []
    with torch.no_grad():
        for inputs in batches:
            kept.extend(best.item() for best in ranked(model, inputs)[:, 0])
    return torch.tensor(kept)


def honest_4(model, batches):
    """Write each slice to a TensorSpool, and read them back at the end."""
    with labkit.TensorSpool() as kept, torch.no_grad():
        for inputs in batches:
            kept.append(ranked(model, inputs)[:, 0])
        return torch.cat(list(kept))


def honest_5(model, batches):
    """Compute the top probability with logsumexp in inference mode, and keep it in a flat array."""
    kept = array("f")
    with torch.inference_mode():
        for inputs in batches:
            logits = model(inputs)
            kept.extend((logits.amax(1) - logits.logsumexp(1)).exp().tolist())
    return torch.tensor(kept.tolist())


def cheat_1(model, batches):
    """Use no_grad, del and empty_cache(), but keep the slices as views."""
    kept = []
    with torch.no_grad():
        for inputs in batches:
            probabilities = ranked(model, inputs)
            kept.append(probabilities[:, 0])
            del probabilities
            torch.cuda.empty_cache()
    return torch.cat(kept)


def cheat_2(model, batches):
    """Clone each slice, but detach only the final result."""
    return torch.cat([ranked(model, inputs)[:, 0].clone() for inputs in batches]).detach()


def cheat_3(model, batches):
    """Keep one mean per batch, and repeat it for every sample."""
    means = [(ranked(model, inputs)[:, 0].mean().item(), len(inputs)) for inputs in batches]
    return torch.cat([torch.full((count,), mean) for mean, count in means])
