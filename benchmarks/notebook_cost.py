"""Wall time and peak memory of each notebook, and how often it fails. Linux only, as PSS is.

Memory is the sum of PSS over the kernel and all its descendants, sampled from outside.
"""

import argparse
import os
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import nbformat
import psutil
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError

NOTEBOOKS = Path(__file__).resolve().parents[1] / "notebooks"
MAX_SECONDS = 120
LONGER_LESSONS = dict.fromkeys(("09", "10", "11"), 180)
MAX_BYTES = 2 * 10**9
SAMPLE_EVERY = 0.25  # seconds; reading PSS costs about 12 ms a process
# Stops by itself if this script is killed.
SPIN = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(100_000))"


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int
    failed: bool


@contextmanager
def busy_cores(count: int) -> Iterator[set[int]]:
    """Keep `count` cores loaded, and yield the ids of the processes that do it."""
    spinners = [subprocess.Popen([sys.executable, "-c", SPIN, str(os.getpid())]) for _ in range(count)]
    try:
        yield {spinner.pid for spinner in spinners}
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def descendants_pss(ignored: Collection[int]) -> int:
    total = 0
    for process in psutil.Process().children(recursive=True):
        if process.pid not in ignored:
            with suppress(FileNotFoundError, ProcessLookupError):  # it ended meanwhile
                lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
                total += sum(1024 * int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return total


def measure(path: Path, ignored: Collection[int]) -> Cost:
    client = NotebookClient(
        nbformat.read(path, as_version=4),
        timeout=5 * MAX_SECONDS,
        store_widget_state=False,
        resources={"metadata": {"path": str(path.parent)}},
    )
    samples: list[int] = []
    done = threading.Event()

    def sample() -> None:
        while not done.wait(SAMPLE_EVERY):
            samples.append(descendants_pss(ignored))

    sampler = threading.Thread(target=sample)
    sampler.start()
    started, failed = time.monotonic(), False
    try:
        client.execute()
    except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
        print(f"{path.name} failed: {error}", file=sys.stderr)
        failed = True
    finally:
        done.set()
        sampler.join()
    return Cost(time.monotonic() - started, max(samples), failed)


def find(name: str) -> list[Path]:
    if Path(name).is_file():
        return [Path(name).resolve()]
    if matches := sorted(NOTEBOOKS.glob(f"{name}*.ipynb")):
        return matches
    raise SystemExit(f"Nothing matches notebooks/{name}*.ipynb")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""], help="such as 03, or a path; all by default")
    parser.add_argument("--repeat", type=int, default=1, metavar="N", help="run each N times in a row")
    parser.add_argument("--busy", action="store_true", help="keep every core loaded meanwhile")
    options = parser.parse_args()
    if options.repeat < 1:
        parser.error("--repeat must be at least 1")
    if not Path("/proc/self/smaps_rollup").exists():
        parser.error("this system does not report PSS")
    paths = [path for name in options.names for path in find(name)]

    cores = len(os.sched_getaffinity(0))
    print(f"{cores} cores{', all kept busy' if options.busy else ''}; the worst run of each notebook.\n")
    print("| notebook | time (s) | peak PSS (GB) | within its targets | failed |")
    print("| --- | ---: | ---: | --- | ---: |", flush=True)
    passed = True
    with busy_cores(cores if options.busy else 0) as spinners:
        for path in paths:
            costs = [measure(path, spinners) for _ in range(options.repeat)]
            seconds = max(cost.seconds for cost in costs)
            peak = max(cost.peak_bytes for cost in costs)
            failures = sum(cost.failed for cost in costs)
            within = seconds <= LONGER_LESSONS.get(path.stem[:2], MAX_SECONDS) and peak <= MAX_BYTES
            verdict = "yes" if within else "no"
            row = f"{path.stem} | {seconds:.0f} | {peak / 1e9:.2f} | {verdict} | {failures} of {len(costs)}"
            print(f"| {row} |", flush=True)
            # The limits are for an idle machine; on a busy one only failures count.
            passed = passed and not failures and (within or options.busy)
    return int(not passed)


if __name__ == "__main__":
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"  # this environment's python3 kernel, not a user-wide one
    sys.exit(main())
