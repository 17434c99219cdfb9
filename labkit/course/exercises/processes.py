"""The exercise of lesson 06."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from labkit.course.exercises.base import Answer, Exercise, Result
from labkit.system.processes import is_alive

# A job with a stuck worker. It reports a number, and then hangs.
_JOB = """
import os, signal, sys
weights = b"w" * 200_000_000
if worker := os.fork():
    with open(sys.argv[1], "w") as file:
        print(os.getpid(), worker, file=file)
    print(sum(map(int, sys.argv[2])) * len(weights), flush=True)
signal.alarm(120)
signal.pause()
"""


def _run_supervise(answer: Answer, seed: int, folder: str) -> Result:
    pid_file = Path(folder, f"{os.getpid()}.pids")
    number = answer([sys.executable, "-c", _JOB, str(pid_file), str(seed)])
    time.sleep(1.5)  # long enough to see on the plot
    survivors = 0
    for pid in pid_file.read_text().split() if pid_file.exists() else ():
        with contextlib.suppress(psutil.NoSuchProcess):
            survivors += is_alive(psutil.Process(int(pid)))
    return number, "Part of the job is still alive." if survivors else None


def _supervise(command: list[str]) -> int:
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as job:
        assert job.stdout
        number = int(job.stdout.readline())
        time.sleep(1)
        os.killpg(job.pid, signal.SIGKILL)
    return number


SUPERVISE = Exercise(
    _run_supervise, _supervise, "`kill()` ends one process. How can you reach its worker too?"
)
