"""What watching a training loop costs, beside other tools.

The loop times itself, so start-up is left out. Tools take turns, and each ratio is the median, over the
rounds, of a tool's time divided by that round's plain time. A tool that is far too slow is stopped.
"""

import argparse
import importlib.util
import itertools
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from labkit.system.processes import kill_all

LOOP = """
import sys, time, torch
torch.set_num_threads(1)
steps, leaks = int(sys.argv[1]), sys.argv[2] == "leaking"
model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 64))
optimizer = torch.optim.Adam(model.parameters())
inputs, kept = torch.randn(128, 256), []
open(sys.argv[3].replace("seconds", "started"), "w").close()
started = time.perf_counter()
for step in range(steps):
    outputs = model(inputs)
    optimizer.zero_grad()
    (outputs - torch.randn_like(outputs)).square().mean().backward()
    optimizer.step()
    if leaks:
        kept.append(outputs.detach())
with open(sys.argv[3], "w") as file:
    file.write(str(time.perf_counter() - started))
"""
BIN = Path(sys.executable).parent
# traceml starts torchrun, whose store would listen on every interface.
PRIVATE_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
SLOWEST = 3
# Each tool's module, what goes before the script, and what goes between it and its arguments.
TOOLS = {
    "plain": ("torch", [sys.executable], []),
    "labkit": ("labkit", [sys.executable, "-m", "labkit", "run"], []),
    "memray": ("memray", [sys.executable, "-m", "memray", "run", "--quiet", "--aggregate"], []),
    "scalene": ("scalene", [sys.executable, "-m", "scalene", "run"], ["---"]),
    "traceml": ("traceml_ai", [*PRIVATE_NETWORK, str(BIN / "traceml"), "watch"], ["--args"]),
}
SECONDS = {"healthy": 10, "leaking": 65}
TARGETS = {"healthy": 1.03, "leaking": 1.10}


def loop_seconds(tool: str, steps: int, kind: str) -> float:
    """Infinite if the loop has not ended after SLOWEST times its due."""
    _, before, between = TOOLS[tool]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        Path(folder, "train.py").write_text(LOOP)
        started, result = Path(folder, "started"), Path(folder, "seconds")
        command = [*before, "train.py", *between, str(steps), kind, str(result)]
        environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        job = psutil.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        while job.poll() is None:
            time.sleep(0.5)
            if started.exists() and time.time() - started.stat().st_mtime > SLOWEST * SECONDS[kind]:
                kill_all([*job.children(recursive=True), job])
                job.wait()
                return float(result.read_text()) if result.exists() else math.inf
        if not result.exists():
            log.seek(0)
            raise SystemExit(f"{tool} failed:\n{log.read()[-2000:]}")
        return float(result.read_text())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--loops", nargs="+", choices=SECONDS, default=list(SECONDS))
    parser.add_argument("--tools", nargs="+", choices=list(TOOLS)[1:], default=list(TOOLS)[1:])
    options = parser.parse_args()
    tools = [tool for tool in options.tools if importlib.util.find_spec(TOOLS[tool][0])]
    if missing := set(options.tools) - set(tools):
        print(f"Not installed: {', '.join(sorted(missing))}. `make bench` installs them.")
    step = loop_seconds("plain", 2000, "healthy") / 2000
    print(
        f"A step takes {step * 1000:.1f} ms.\n\n| loop | tool | ratio | range |\n| --- | --- | ---: | ---: |"
    )
    passed = True
    for kind in options.loops:
        steps = round(SECONDS[kind] / step)
        times: dict[str, list[float]] = {tool: [] for tool in ["plain", *tools]}
        for _, tool in itertools.product(range(options.rounds), times):
            if math.inf not in times[tool]:
                times[tool].append(loop_seconds(tool, steps, kind))
        for tool in tools:
            ratios = [seconds / plain for seconds, plain in zip(times[tool], times["plain"], strict=False)]
            ratio = statistics.median(ratios)
            figures = f"{ratio:.2f}× | {min(ratios):.2f}–{max(ratios):.2f}"
            figures = f"stopped after {SLOWEST * SECONDS[kind]} s | " if math.inf in ratios else figures
            print(f"| {kind}, {statistics.median(times['plain']):.0f} s | {tool} | {figures} |", flush=True)
            passed = passed and (tool != "labkit" or ratio <= TARGETS[kind])
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
