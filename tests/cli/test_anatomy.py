"""`labkit run --anatomy`."""

import sys

import pytest
from support import MB

import labkit

pytestmark = pytest.mark.slow

TRAINING = """\
import torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(2000, 2000), torch.nn.Dropout(), torch.nn.Linear(2000, 1))
optimizer = torch.optim.Adam(model.parameters())
for batch in torch.utils.data.DataLoader(torch.randn(320, 2000), batch_size=64):
    loss = model(batch).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item().hex())
"""


@pytest.mark.usefixtures("one_thread")
def test_first_steps_are_in_the_terminal_the_page_and_the_saved_run_and_results_stay(shell):
    shell.script(TRAINING)
    job = shell.run("run", "--anatomy", "--save", "run.json", "--html", "run.html", "train.py")
    assert job.stdout == shell.run("train.py", program=[sys.executable]).stdout
    anatomy = labkit.load(shell.folder / "run.json").report.anatomy
    assert anatomy.peak_moment.sizes[:3] == pytest.approx([16 * MB, 32 * MB, 16 * MB], rel=0.02)
    assert {moment.phase for moment in anatomy.timeline} >= {"forward", "backward", "optimizer"}
    assert "optimizer state" in job.stderr and "train.py:" in job.stderr
    assert (shell.folder / "run.html").read_text().count("<img") == 2


def test_job_that_fails_in_its_first_step_still_gets_one(shell):
    shell.script(TRAINING.replace("optimizer.step()", "torch.empty(2**50)"))
    job = shell.run("run", "--anatomy", "--save", "run.json", "train.py")
    report = labkit.load(shell.folder / "run.json").report
    assert (job.returncode, report.outcome) == (1, "out-of-memory") and report.anatomy.peak > 30 * MB


def test_job_without_a_model_is_told_why_there_is_none(shell):
    shell.script("print(1)")
    assert "There is no anatomy" in shell.run("run", "--anatomy", "train.py").stderr
