"""A long job that leaks 10 KB a step under swings of 200 MB: what labkit needs, and what it finds."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import labkit
from labkit.views.figure import Plotter

JOB = """
import random, sys, time, torch
kept, working, end = [], None, time.monotonic() + float(sys.argv[1])
for step in torch.utils.data.DataLoader(range(10**9), collate_fn=sum):
    if step % 20 == 0:
        working = None
        working = b"w" * random.randrange(200_000_000)
    kept.append(torch.ones(2500))
    time.sleep(0.1)
    if time.monotonic() > end:
        break
"""
ROWS = 6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    seconds = parser.parse_args().minutes * 60
    print("| minute | labkit's memory (MB) | saved run (MB) | samples | a frame (ms) | found |")
    print("| ---: | ---: | ---: | ---: | ---: | --- |")
    with tempfile.TemporaryDirectory() as folder:
        saved, plotter = Path(folder, "run.json"), Plotter()
        Path(folder, "train.py").write_text(JOB)
        command = [
            sys.executable,
            "-m",
            "labkit",
            "run",
            "--no-keep",
            "--save",
            str(saved),
            "train.py",
            str(seconds),
        ]
        with subprocess.Popen(command, cwd=folder) as recorder:
            started = time.monotonic()
            for row in range(1, ROWS + 1):
                time.sleep(max(started + seconds * row / ROWS - time.monotonic(), 0))
                memory, run = psutil.Process(recorder.pid).memory_info().rss, labkit.load(saved)
                plotter.png([run.trace], final=False)
                before = time.process_time()
                plotter.png([run.trace], final=False)
                frame = (time.process_time() - before) * 1000
                found = ", ".join(f"`{finding.holder}`" for finding in run.report.findings)
                sizes = f"{memory / 1e6:.0f} | {saved.stat().st_size / 1e6:.2f} | {len(run.trace.samples):,}"
                print(f"| {seconds * row / ROWS / 60:.0f} | {sizes} | {frame:.0f} | {found} |", flush=True)
        return int([finding.holder for finding in labkit.load(saved).report.findings] != ["kept"])


if __name__ == "__main__":
    sys.exit(main())
