"""What a DataLoader worker holds after one shuffled epoch over paths in a list or a SharedList.

A control Dataset of the same length that stores no paths gives a worker's fixed costs, which are
subtracted. Prints a Markdown table, and exits with 1 if a start method misses the target.
"""

import argparse
import multiprocessing
import subprocess
import sys
from collections.abc import Sequence
from statistics import mean

import psutil
from _measure import tree_bytes
from torch.utils.data import DataLoader, Dataset

from labkit import SharedList

TARGET = 0.01
CONTAINERS = {"control": None, "list": list, "SharedList": SharedList}


def path_of(index: int) -> str:
    return f"/data/train/n{index % 1000:08}/image_{index:08}.JPEG"


class PathLengths(Dataset[int]):
    def __init__(self, length: int, paths: Sequence[str] | None) -> None:
        self.length = length
        self.paths = paths

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> int:
        return len(path_of(index) if self.paths is None else self.paths[index])


def measure(container: str, start_method: str, length: int, workers: int) -> tuple[float, int]:
    """A worker's private bytes, and the whole tree's."""
    build = CONTAINERS[container]
    dataset = PathLengths(length, build(map(path_of, range(length))) if build else None)
    loader = DataLoader(
        dataset,
        batch_size=2048,
        shuffle=True,
        num_workers=workers,
        multiprocessing_context=start_method,
        persistent_workers=True,  # so that they are still there to be measured
    )
    characters = sum(int(batch.sum()) for batch in loader)
    if characters != length * len(path_of(0)):
        raise RuntimeError("The workers did not read every path.")
    children = multiprocessing.active_children()
    return mean(psutil.Process(child.pid).memory_full_info().uss for child in children), tree_bytes(
        psutil.Process()
    )


def in_new_interpreter(container: str, start_method: str) -> list[float]:
    """So that no measurement inherits the heap of another."""
    command = [sys.executable, __file__, *sys.argv[1:], "--only", container, start_method]
    return list(map(float, subprocess.check_output(command).split()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paths", type=int, default=2_000_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--start", nargs="+", default=sorted(multiprocessing.get_all_start_methods()))
    parser.add_argument("--only", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.paths < 1 or options.workers < 1:
        parser.error("--paths and --workers must be at least 1")
    if options.only:
        container, start_method = options.only
        print(*measure(container, start_method, options.paths, options.workers))
        return 0

    print(f"{options.paths:,} paths, {options.workers} workers; private memory (USS) of one worker\n")
    print("| start method | control | `list` adds | `SharedList` adds | ratio | whole tree, in that order |")
    print("| --- |" + " ---: |" * 5)
    ratios = []
    for start_method in options.start:
        (control, plain, shared), trees = zip(
            *(in_new_interpreter(name, start_method) for name in CONTAINERS), strict=True
        )
        ratios.append((shared - control) / (plain - control))
        sizes = " | ".join(f"{size / 1e6:z.1f} MB" for size in (control, plain - control, shared - control))
        totals = ", ".join(f"{size / 1e9:.2f}" for size in trees)
        print(f"| {start_method} | {sizes} | {ratios[-1]:z.1%} | {totals} GB |", flush=True)
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
