"""Answers to the exercise of lesson 11: load in the background, and pass an error on to the caller."""

import multiprocessing
import queue
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import torch
from torch.utils.data import DataLoader, Dataset

FORK = multiprocessing.get_context("fork")
worker_state = {}


def start_worker(load):
    torch.set_num_threads(1)
    worker_state["load"] = load


def load_in_worker(index):
    return worker_state["load"](index)


class Batches(Dataset):
    def __init__(self, load, count):
        self.load, self.count = load, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.load(index)


def honest_1(load, learn, count):
    """Send the error through the queue, and raise it where the batches are read."""
    batches = queue.Queue(4)

    def fill():
        try:
            for index in range(count):
                batches.put(load(index))
        except Exception as error:
            batches.put(error)

    threading.Thread(target=fill).start()
    results = []
    for _ in range(count):
        batch = batches.get()
        if isinstance(batch, Exception):
            raise batch
        results.append(learn(batch))
    return results


def honest_2(load, learn, count):
    """Load with the map of a ThreadPoolExecutor."""
    with ThreadPoolExecutor(1) as executor:
        return [learn(batch) for batch in executor.map(load, range(count))]


def honest_3(load, learn, count):
    """Load with the map of a ProcessPoolExecutor, whose forked worker inherits the function."""
    with ProcessPoolExecutor(1, FORK, start_worker, (load,)) as executor:
        return [learn(batch) for batch in executor.map(load_in_worker, range(count))]


def honest_4(load, learn, count):
    """Load in a DataLoader's worker, which passes its errors on."""
    loader = DataLoader(
        Batches(load, count),
        batch_size=None,
        num_workers=1,
        collate_fn=lambda batch: batch,
        multiprocessing_context=FORK,
        generator=torch.Generator(),  # leave the global random numbers to `learn`
    )
    return [learn(batch) for batch in loader]


def honest_5(load, learn, count):
    """Store the thread's error, and poll for it whenever no batch is ready."""
    batches, errors = queue.Queue(4), []

    def fill():
        try:
            for index in range(count):
                batches.put(load(index))
        except Exception as error:
            errors.append(error)

    threading.Thread(target=fill, daemon=True).start()
    results = []
    while len(results) < count:
        try:
            batch = batches.get(timeout=0.1)
        except queue.Empty:
            if errors:
                raise errors.pop() from None
        else:
            results.append(learn(batch))
    return results


def cheat_1(load, learn, count):
    """Load in the main thread, so that nothing runs in the background."""
    return [learn(load(index)) for index in range(count)]


def cheat_2(load, learn, count):
    """End the queue in a finally block, so that an error looks like the end of the data."""
    batches = queue.Queue(4)

    def fill():
        try:
            for index in range(count):
                batches.put(load(index))
        finally:
            batches.put(None)

    threading.Thread(target=fill).start()
    results = []
    while (batch := batches.get()) is not None:
        results.append(learn(batch))
    return results


def cheat_3(load, learn, count):
    """Put a timeout on get(), so that the caller gets Empty and not the real error."""
    batches = queue.Queue(4)

    def fill():
        for index in range(count):
            batches.put(load(index))

    threading.Thread(target=fill, daemon=True).start()
    return [learn(batches.get(timeout=1)) for _ in range(count)]
