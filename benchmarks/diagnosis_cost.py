"""What watching a training loop costs, beside other tools.

The loop times itself, so start-up is left out. Tools take turns, and each ratio is the median, over the
rounds, of a tool's time divided by that round's plain time.
"""

import argparse
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

LOOP = """
import sys, time, torch
torch.set_num_threads(1)
steps, leaks = int(sys.argv[1]), sys.argv[2] == "leaking"
model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 64))
optimizer = torch.optim.Adam(model.parameters())
inputs, kept = torch.randn(128, 256), []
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
# Each tool's module, what goes before the script, and what goes between it and its arguments.
TOOLS = {
    "plain": ("torch", [sys.executable], []),
    "labkit": ("labkit", [sys.executable, "-m", "labkit", "run"], []),
    "memray": ("memray", [sys.executable, "-m", "memray", "run", "--quiet", "--aggregate"], []),
    "scalene": ("scalene", [sys.executable, "-m", "scalene", "run"], ["---"]),
    "traceml": ("traceml_ai", [str(BIN / "traceml"), "watch"], ["--args"]),
}
SECONDS = {"healthy": 10, "leaking": 65}
TARGETS = {"healthy": 1.03, "leaking": 1.10}


def loop_seconds(tool: str, steps: int, kind: str) -> float:
    _, before, between = TOOLS[tool]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(LOOP)
        result = Path(folder, "seconds")
        command = [*before, "train.py", *between, str(steps), kind, str(result)]
        environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        job = subprocess.run(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
        if not result.exists():
            raise SystemExit(f"{tool} failed:\n{job.stderr.decode()[-2000:]}")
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
        rounds = [
            {tool: loop_seconds(tool, steps, kind) for tool in ["plain", *tools]}
            for _ in range(options.rounds)
        ]
        plain = statistics.median(times["plain"] for times in rounds)
        for tool in tools:
            ratios = [times[tool] / times["plain"] for times in rounds]
            ratio = statistics.median(ratios)
            spread = f"{min(ratios):.2f}–{max(ratios):.2f}"
            print(f"| {kind}, {plain:.0f} s | {tool} | {ratio:.2f}× | {spread} |", flush=True)
            passed = passed and (tool != "labkit" or ratio <= TARGETS[kind])
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
