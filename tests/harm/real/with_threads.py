"""Trains while other threads make batches, train a model of their own and churn. Argument: steps."""

import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import torch
from scaffold import digest, job
from torch import nn


def produce(batches, steps, seed):
    generator = torch.Generator().manual_seed(seed)  # the global one would depend on the threads' order
    for _ in range(steps):
        batches.put(torch.randn(128, 256, generator=generator))


def train(model, batches, steps):
    optimizer, losses = torch.optim.AdamW(model.parameters()), []
    for _ in range(steps):
        inputs = batches.get()
        loss = nn.functional.mse_loss(model(inputs), inputs.sin())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return f"weights {digest(model.parameters())} losses {digest([torch.tensor(losses)])}"


def churn(stop):
    """Containers change size and large tensors are freed, all the time."""
    cache = {}
    while not stop.is_set():
        for key in range(8):
            cache[key] = [torch.ones(500_000), {str(number): number for number in range(100)}]
        cache.clear()


def main():
    steps, stop = int(sys.argv[1]), threading.Event()
    torch.manual_seed(0)
    models = [nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 256)) for _ in range(2)]
    queues = [queue.Queue(4) for _ in models]
    for seed, batches in enumerate(queues):
        threading.Thread(target=produce, args=(batches, steps, seed), daemon=True).start()
    with ThreadPoolExecutor(2) as pool:
        churning, other = pool.submit(churn, stop), pool.submit(train, models[1], queues[1], steps)
        try:
            print(train(models[0], queues[0], steps), other.result(), sep="\n")
        finally:
            stop.set()
        churning.result()


if __name__ == "__main__":
    with job():
        main()
