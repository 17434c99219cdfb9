"""A SharedList of 10 million paths: its size, the peak while it is built, and one read beside its peers."""

import itertools
import pickle
import random
import sys
import time
from collections.abc import Sequence

import numpy as np
from _measure import seconds_and_peak

from labkit import SharedList

COUNT, READS, ROUNDS = 10_000_000, 200_000, 9
PATHS = '(f"/data/train/n{i % 1000:08}/image_{i:08}.JPEG" for i in range(COUNT))'


class PickledInOneArray:
    """The pattern that detectron2 uses: each item's pickle in one array, and their ends in another."""

    def __init__(self, items: Sequence[str]) -> None:
        pickles = [pickle.dumps(item, protocol=-1) for item in items]
        self._ends = np.cumsum([len(data) for data in pickles])
        self._bytes = np.frombuffer(b"".join(pickles), np.uint8)

    def __getitem__(self, index: int) -> str:
        start = self._ends[index - 1].item() if index else 0
        return pickle.loads(memoryview(self._bytes[start : self._ends[index].item()]))


def building_peak(count: int) -> int:
    code = f"import time; from labkit import SharedList; COUNT = {count}\n"
    code += f"paths = SharedList({PATHS}); time.sleep(0.3)"
    return seconds_and_peak([sys.executable, "-c", code])[1]


def main() -> int:
    shared = SharedList(eval(PATHS))
    allowed = sum(len(path.encode()) + 10 for path in shared)
    peak = building_peak(COUNT) - building_peak(0)
    print(f"Size: {shared.nbytes / 1e6:.0f} MB, {shared.nbytes / allowed:.2f}× (UTF-8 + 10 bytes an item).")
    print(f"Building peaks at {peak / 1e6:.0f} MB, {peak / allowed:.2f}× that.\n")
    containers = {
        "`SharedList`": shared,
        "pickles in one array": PickledInOneArray(shared),
        "`list`": list(shared),
    }
    best = dict.fromkeys(containers, float("inf"))
    for _, (name, items) in itertools.product(range(ROUNDS), containers.items()):
        indices = random.choices(range(COUNT), k=READS)
        started = time.perf_counter()
        for index in indices:
            items[index]
        best[name] = min(best[name], (time.perf_counter() - started) / READS * 1e6)
    print("| container | a random read (µs) | ratio |\n| --- | ---: | ---: |")
    for name, cost in best.items():
        print(f"| {name} | {cost:.2f} | {cost / best['`SharedList`']:.1f}× |")
    is_fast = best["pickles in one array"] >= 3 * best["`SharedList`"]
    return int(not (shared.nbytes <= allowed and peak <= 1.5 * allowed and is_fast))


if __name__ == "__main__":
    sys.exit(main())
