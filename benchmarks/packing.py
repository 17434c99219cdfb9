"""Packing a corpus of small gzip files, beside Hugging Face `datasets`, and an epoch over the result.

It needs about 6 GB in TMPDIR.
"""

import argparse
import multiprocessing
import os
import shutil
import sys
import tempfile
from pathlib import Path

from _measure import seconds_and_peak
from torch.utils.data import DataLoader, Dataset

from labkit import RecordStore
from labkit.course import write_corpus
from labkit.system.memory import read_memory

LOAD_WITH_DATASETS = """
import os, sys
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HOME": sys.argv[2], "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}
import datasets
datasets.load_dataset("json", data_files=sys.argv[1] + "/*.gz", num_proc=int(sys.argv[3]) or None)
"""


def worker_bytes(dataset: Dataset[int] | range) -> int:
    """The most anonymous memory of a spawned worker, which inherits none, after a shuffled epoch."""
    loader = DataLoader(
        dataset, 1024, shuffle=True, num_workers=2, multiprocessing_context="spawn", persistent_workers=True
    )
    if sum(map(len, loader)) != len(dataset):
        raise SystemExit("The epoch missed records.")
    return max(read_memory(worker.pid).memory.anonymous for worker in multiprocessing.active_children())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000, help="of 200 records each")
    files = parser.parse_args().files
    with tempfile.TemporaryDirectory() as folder:
        corpus, store, cache = (os.path.join(folder, name) for name in ("corpus", "store.arrow", "cache"))
        os.mkdir(corpus)
        paths = write_corpus(files, folder=corpus)
        print(
            f"{200 * files:,} records in {files:,} files, {sum(map(os.path.getsize, paths)) / 1e6:.0f} MB\n"
        )
        pack = [sys.executable, "-m", "labkit", "pack", "--quiet", "--out", store]
        load = [sys.executable, "-c", LOAD_WITH_DATASETS, corpus, cache]
        commands = {
            "`labkit pack`, a tenth of the files": [*pack, *paths[: files // 10]],
            "`labkit pack --compress`": [*pack, "--compress", corpus],
            "`datasets`": [*load, "0"],
            "`datasets`, `num_proc` = cores": [*load, str(len(os.sched_getaffinity(0)))],
            "`labkit pack`": [*pack, corpus],
        }
        print("| tool | time (s) | peak of all processes (MB) | on disk (MB) |\n| --- | ---: | ---: | ---: |")
        results = []
        for name, command in commands.items():
            results.append(seconds_and_peak(command))
            written = list(Path(cache).rglob("*.arrow")) or [Path(store)]
            size = sum(path.stat().st_size for path in written)
            print(
                f"| {name} | {results[-1][0]:.1f} | {results[-1][1] / 1e6:.0f} | {size / 1e6:.0f} |",
                flush=True,
            )
            shutil.rmtree(cache, ignore_errors=True)
        added = worker_bytes(RecordStore(store, transform=len)) - worker_bytes(range(200 * files))
        print(f"\nA shuffled epoch adds {added / 1e6:z.0f} MB of anonymous memory to a worker.")
    seconds, peak = results[-1]
    return int(peak > 500e6 or seconds > min(results[2][0], results[3][0]) or added > 50e6)


if __name__ == "__main__":
    sys.exit(main())
