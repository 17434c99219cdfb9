"""Merely reading a graph can change it."""

import warnings

import torch
from scaffold import digest, job, work


def stale_views():
    """Reading such a view's `grad_fn` rebuilds it, and backward then adds in another order."""
    weight = torch.randn(1000, requires_grad=True)
    first, second, third = torch.randn(3, 1000)
    kept, gradients = [], set()
    for _ in range(100):
        weight.grad = None
        hidden = weight * 1
        view = hidden[:]
        hidden.mul_(2)
        kept.append(work())
        ((hidden * first).sum() + (view * second).sum() + (hidden * third).sum()).backward()
        gradients.add(digest([weight.grad]))
    print(sorted(gradients))


def long_chain():
    """Nodes that were once seen from Python are freed by recursion, which overflows the stack."""
    weight, total = torch.ones(1, requires_grad=True), torch.zeros(1)
    for _ in range(200_000):
        total = total + weight
    print(total.item())


def saved_tensors():
    """Reading what a node has saved runs the job's hook. So does asking a subclass for its size."""

    def log_event(event):
        with open("events", "a") as file:
            print(event, file=file)

    class Recording(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            log_event(function.__name__)
            return super().__torch_function__(function, types, args, kwargs)

    weight = torch.randn(100_000, requires_grad=True)
    kept = [torch.ones(1_000_000).as_subclass(Recording)]
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: [tensor], lambda box: log_event(0) or box[0]
    ):
        for _ in range(50):
            kept += [weight.sin().sum(), work()]
    sum(kept[1::2]).backward()
    print(digest([weight.grad]))


def main():
    warnings.simplefilter("always")  # torch warns whoever reads `.grad` of a tensor that is no leaf
    torch.manual_seed(0)
    stale_views()
    saved_tensors()
    long_chain()
    print(torch.rand(1).item())


if __name__ == "__main__":
    with job():
        main()
