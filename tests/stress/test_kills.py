"""SIGKILL at seeded random moments: what was recorded opens, and nothing is left running."""

import random
import sys
import time

import psutil
import pytest
from support import Kernel, is_alive, sidecars_in, wait_until

import labkit
from labkit.system.processes import is_loader_worker

pytestmark = pytest.mark.slow

LOOP = """
import os, time, torch

def train():
    kept = []
    for _ in torch.utils.data.DataLoader(range(10**6), num_workers=2, multiprocessing_context="fork"):
        kept.append(torch.ones(50_000))
        time.sleep(0.01)
        open("running", "w").close()
        if os.path.exists("enough"):
            break
"""
MONITORED = LOOP + "import labkit\nwith labkit.monitor(save='run.json'):\n    train()\n"


@pytest.fixture
def folders(tmp_path, full_size, request):
    """For each round, a folder and how long to wait once the loop runs."""
    pick = random.Random(request.node.name).uniform
    rounds = [(tmp_path / str(number), pick(0, 3)) for number in range(10 if full_size else 1)]
    for folder, _ in rounds:
        folder.mkdir()
    return rounds


def _kill(top, folder, delay, choose):
    wait_until(lambda: (folder / "running").exists() and (folder / "run.json").exists())
    time.sleep(delay)
    processes = [top, *top.children(recursive=True), *sidecars_in(folder)]
    choose(processes).kill()
    return processes


def _worker(processes):
    return next(process for process in processes if is_loader_worker(process.pid))


def _assert_all_ended_and_run_saved(processes, folder, outcome):
    wait_until(lambda: not any(map(is_alive, processes)))
    run = labkit.load(folder / "run.json")
    assert run.outcome == outcome and run.trace.samples and run.report.summary


@pytest.mark.parametrize(
    ("choose", "outcome"),
    [
        pytest.param(lambda processes: _worker(processes).parent(), "killed", id="job"),
        pytest.param(_worker, "error", id="worker"),
        pytest.param(lambda processes: processes[0], "running", id="labkit"),
    ],
)
def test_under_labkit_run(shell, folders, choose, outcome):
    for shell.folder, delay in folders:
        shell.script(LOOP + "train()")
        top = psutil.Process(shell.start("run", "--save", "run.json", "train.py").pid)
        _assert_all_ended_and_run_saved(_kill(top, shell.folder, delay, choose), shell.folder, outcome)


def test_job_outlives_its_monitors_sidecar(shell, folders):
    for shell.folder, delay in folders:
        shell.script(MONITORED)
        job = shell.start("train.py", program=[sys.executable])
        processes = _kill(
            psutil.Process(job.pid), shell.folder, delay, lambda _: sidecars_in(shell.folder)[0]
        )
        (shell.folder / "enough").touch()
        assert "labkit could not finish recording" in job.communicate(timeout=120)[1] and job.returncode == 0
        _assert_all_ended_and_run_saved(processes, shell.folder, "running")


def test_kernel(folders):
    for folder, delay in folders:
        kernel = Kernel(folder)
        try:
            kernel.start(MONITORED)
            _assert_all_ended_and_run_saved(
                _kill(kernel.process, folder, delay, lambda processes: processes[0]), folder, "killed"
            )
            assert not list(kernel.temporary.glob("labkit-*"))
        finally:
            kernel.close()
