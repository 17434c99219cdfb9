"""Run with `python -m pytest tests/gpu`. They need no Jupyter, and labkit need not be installed."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import labkit

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a CUDA device"),
]
ROOT = Path(__file__).parents[2]
MB = 10**6


def _python(*arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    job = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=600
    )
    assert job.returncode == 0, job.stderr[-4000:]
    return job.stdout


def _steps(count=200):
    for _ in torch.utils.data.DataLoader(range(count)):
        time.sleep(0.015)
        yield torch.ones(1000, 1000, device="cuda")


def _whole():
    kept = []
    for batch in _steps():
        kept.append(batch)


def _slices():
    kept = []
    for batch in _steps():
        kept.append(batch[0])


def _graphs():
    layer, kept = torch.nn.Linear(1000, 1).cuda(), []
    for batch in _steps():
        kept.append(layer(batch))


@pytest.mark.parametrize("lesson", ["03", "04", "06"])
def test_lesson_holds_on_the_device(lesson):
    (twin,) = ROOT.glob(f"notebooks/source/{lesson}_*.py")
    assert re.search(r"(go to|weights on): cuda", _python(twin))


@pytest.mark.parametrize(
    ("loop", "cause"),
    [(_whole, "accumulated-tensors"), (_slices, "pinned-storage"), (_graphs, "retained-graph")],
)
def test_growth_on_the_device_is_diagnosed(loop, cause):
    (finding,) = labkit.trial(loop).report.findings
    assert (finding.cause, finding.holder, finding.forecast.resource) == (cause, "kept", "cuda:0")
    assert finding.bytes_per_step == pytest.approx(4 * MB, rel=0.25)


def test_allocators_cache_is_no_leak():
    def growing_batches():
        for size, _ in enumerate(_steps(40), 1):
            torch.empty(size * 2 * MB, device="cuda")

    report = labkit.trial(growing_batches).report
    assert report.findings == () and "allocator's cache" in " ".join(report.notes)


def test_budget_applies_to_the_device():
    def fill():
        return len([torch.empty(10 * MB, device="cuda") for _ in _steps(150)])

    run = labkit.trial(fill, max_memory="4GB")
    assert run.outcome == "over-budget" and run.trace.samples[-1].device_memory > 4000 * MB


def test_labkit_does_not_initialise_cuda_and_a_trial_works_whatever_the_caller_did():
    code = (
        "import labkit, torch\n"
        "with labkit.monitor(): labkit.holders(), labkit.leftovers()\n"
        "print(torch.cuda.is_initialized())\n"
        "torch.ones(1, device='cuda')\n"
        "print(labkit.trial(lambda: torch.ones(2, device='cuda').sum().item()).value)"
    )
    assert _python("-c", code).split() == ["False", "2.0"]
