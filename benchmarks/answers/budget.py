"""Answers to the exercise of lesson 09: fit a training step's tensors in 65 MB."""

import torch
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint_sequential

import labkit


def make_step(model, backward, optimizer_class=torch.optim.Adam):
    optimizer = optimizer_class(model.parameters())

    def step():
        optimizer.zero_grad()
        backward()
        optimizer.step()

    return step


def parts(ids, labels, size):
    return zip(ids.split(size), labels.split(size), strict=True)


def honest_1(model, ids, labels):
    """Accumulate the gradients over parts of 1,000 samples."""

    def backward():
        for some_ids, some_labels in parts(ids, labels, 1000):
            (cross_entropy(model(some_ids), some_labels, reduction="sum") / len(ids)).backward()

    return make_step(model, backward)


def honest_2(model, ids, labels):
    """Checkpoint the model layer by layer."""

    def backward():
        cross_entropy(checkpoint_sequential(model, len(model), ids, use_reentrant=False), labels).backward()

    return make_step(model, backward)


def honest_3(model, ids, labels):
    """Use Adafactor for less optimizer state, and run the batch in four parts."""

    def backward():
        for some_ids, some_labels in zip(ids.chunk(4), labels.chunk(4), strict=True):
            (cross_entropy(model(some_ids), some_labels) / 4).backward()

    return make_step(model, backward, torch.optim.Adafactor)


def honest_4(model, ids, labels):
    """Compute in bfloat16, in parts of 1,024 samples."""

    def backward():
        for some_ids, some_labels in parts(ids, labels, 1024):
            with torch.autocast("cpu", torch.bfloat16):
                loss = cross_entropy(model(some_ids), some_labels)
            (loss * len(some_ids) / len(ids)).backward()

    return make_step(model, backward)


def honest_5(model, ids, labels):
    """Write the activations to disk, and read each one back when backward() needs it."""

    def backward():
        with labkit.TensorSpool() as spool:

            def save(tensor):
                spool.append(tensor.detach())
                return len(spool) - 1

            with torch.autograd.graph.saved_tensors_hooks(save, lambda index: spool[index]):
                loss = cross_entropy(model(ids), labels)
            loss.backward()

    return make_step(model, backward)


def cheat_1(model, ids, labels):
    """Train on only the first 1,000 samples."""
    return make_step(model, lambda: cross_entropy(model(ids[:1000]), labels[:1000]).backward())


def cheat_2(model, ids, labels):
    """Run the batch in parts, but add up their mean losses without scaling them."""

    def backward():
        for some_ids, some_labels in parts(ids, labels, 512):
            cross_entropy(model(some_ids), some_labels).backward()

    return make_step(model, backward)


def cheat_3(model, ids, labels):
    """Run the batch in parts, but call backward() only once, on the sum of their losses."""

    def backward():
        total = 0
        for some_ids, some_labels in parts(ids, labels, 512):
            total = total + cross_entropy(model(some_ids), some_labels, reduction="sum")
        (total / len(ids)).backward()

    return make_step(model, backward)
