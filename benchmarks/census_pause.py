"""How long a census stops a large job, how close its figure comes, and what memory it leaves behind."""

import multiprocessing
import sys
import threading
from collections.abc import Callable

import psutil
import torch

from labkit.model.holdings import Census
from labkit.probe.census.taker import CensusTaker

CENSUSES = 20
MOST_SECONDS = 2.0
JOBS: dict[str, Callable[[], object]] = {
    "1 million tensors in a list": lambda: [torch.ones(64) for _ in range(10**6)],
    "1 million tensors in 1,000 dicts": lambda: [
        {k: torch.ones(64) for k in range(1000)} for _ in range(1000)
    ],
    "10 million (path, label) pairs": lambda: [(f"/data/train/{n:020}.jpg", n % 100) for n in range(10**7)],
    "a dict of 10 million paths": lambda: {f"/data/train/{n:020}.jpg": n % 100 for n in range(10**7)},
}


def private_bytes() -> int:
    return psutil.Process().memory_full_info().uss


def take(taker: CensusTaker) -> Census:
    taken = []
    thread = threading.Thread(target=lambda: taken.append(taker.take()[0]))
    thread.start()
    thread.join()
    return taken[0]


def measure(name: str) -> float:
    take(CensusTaker())
    empty = private_bytes()
    items = JOBS[name]()  # noqa: F841
    full, taker = private_bytes(), CensusTaker()
    censuses = [take(taker) for _ in range(CENSUSES)]
    pause = max(census.pause for census in censuses)
    sizes = (full - empty, censuses[-1].held, private_bytes() - full)
    print(f"| {name} | {pause:.3f} | {' | '.join(f'{size / 1e6:.0f}' for size in sizes)} |", flush=True)
    return pause


def main() -> int:
    print(f"| job | longest pause (s) | real (MB) | estimate (MB) | left after {CENSUSES} (MB) |")
    print("| --- | ---: | ---: | ---: | ---: |", flush=True)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        return int(max(pool.map(measure, JOBS, chunksize=1)) >= MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
