"""One random read from a RecordStore and from its peers, decoded to a dict.

Warm: the best of several rounds, in which the stores take turns. Cold: the first reads after the file
has been dropped from the page cache.
"""

import argparse
import gc
import itertools
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from _stores import PEERS, STORES

from labkit.course.corpus import corpus_records

WARM_READS, COLD_READS, ROUNDS = 10_000, 1000, 7


def documents(count: int) -> Iterator[dict[str, Any]]:
    for record in corpus_records(count, 1000):
        words = record["words"]
        yield {
            "id": record["id"],
            "url": record["url"],
            "title": " ".join(words[:6]),
            "text": " ".join(words + words[::-1]),
            "score": record["token_ids"][0] / 7,
            "tags": words[6:10],
            "meta": {"language": "en", "topic": record["topic"], "tokens": 2 * len(words)},
        }


SHAPES = {"documents": documents, "tokens": lambda count: corpus_records(count, 1000)}


def microseconds(read: Callable[[int], Any], count: int, reads: int) -> float:
    indices = random.choices(range(count), k=reads)
    started = time.perf_counter()
    for index in indices:
        read(index)
    return (time.perf_counter() - started) / reads * 1e6


def drop_from_cache(files: list[Path]) -> None:
    for path in files:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def compare(shape: str, count: int, root: Path) -> bool:
    records = list(SHAPES[shape](count))
    readers, facts = {}, {}
    for number, (name, write) in enumerate(STORES.items()):
        (folder := root / str(number)).mkdir()
        open_store = write(records, folder)
        gc.collect()  # nothing may still have the file mapped
        files = [path for path in folder.rglob("*") if path.is_file()]
        drop_from_cache(files)
        started = time.perf_counter()
        read = readers[name] = open_store()
        opening, cold = time.perf_counter() - started, microseconds(read, count, COLD_READS)
        facts[name] = f"{cold:.0f} | {opening * 1000:.1f} | {sum(p.stat().st_size for p in files) / 1e6:.0f}"
        if any(read(index) != records[index] for index in range(0, count, 3)):  # this warms it too
            raise SystemExit(f"{name} gave a wrong record.")
    del records
    warm = dict.fromkeys(readers, float("inf"))
    for _, (name, read) in itertools.product(range(ROUNDS), readers.items()):
        warm[name] = min(warm[name], microseconds(read, count, WARM_READS))
    ratios = {name: cost / warm["`RecordStore`"] for name, cost in warm.items()}
    print(f"\n{count:,} records of the shape {shape!r}\n")
    print(
        "| store | warm (µs) | ratio | cold (µs) | cold open (ms) | on disk (MB) |\n| --- |" + " ---: |" * 5
    )
    for name in readers:
        print(f"| {name} | {warm[name]:.1f} | {ratios[name]:.1f}× | {facts[name]} |", flush=True)
    return all(ratios[name] >= target for name, (_, target) in PEERS.items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=200_000)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    options = parser.parse_args()
    passed = []
    for shape in options.shapes:
        with tempfile.TemporaryDirectory() as folder:
            passed.append(compare(shape, options.records, Path(folder)))
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
