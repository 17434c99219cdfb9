import subprocess
import sys

import psutil
import pytest
import torch
from support import MB, wait_until
from torch.utils.data import DataLoader, dataloader

import labkit


def _hooked():
    from torch.optim.optimizer import _global_optimizer_post_hooks

    return (
        torch.autograd.backward,
        torch.nn.Module.__call__,
        "__call__" in vars(torch.nn.Linear),
        dataloader._BaseDataLoaderIter.__next__,
        dataloader._MultiProcessingDataLoaderIter._get_data,
        dataloader._utils.worker._worker_loop,
        list(_global_optimizer_post_hooks),
        list(sys.meta_path),
    )


def test_records_this_process_and_leaves_no_hook_or_helper(tmp_path):
    hooks, children = _hooked(), set(psutil.Process().children())
    with labkit.monitor(save=tmp_path / "run.json") as run:
        torch.nn.Linear(1, 1)(torch.ones(1))
        kept = [b"x" * (10 * MB) for _ in DataLoader(range(10))]
    assert (run.outcome, run.trace.steps, len(kept)) == ("finished", 10, 10)
    assert run.trace.samples[-1].memory - run.trace.samples[0].memory > 50 * MB
    assert labkit.load(tmp_path / "run.json").trace == run.trace
    assert _hooked() == hooks
    assert set(psutil.Process().children()) <= children


def test_nested_monitors_count_their_own_steps():
    with labkit.monitor() as outer:
        list(DataLoader(range(3)))
        with labkit.monitor() as inner:
            list(DataLoader(range(4)))
        list(DataLoader(range(5)))
    assert (outer.trace.steps, inner.trace.steps) == (12, 4)


def test_error_passes_through_and_is_recorded():
    with pytest.raises(KeyError), labkit.monitor() as run:
        raise KeyError("secret")
    assert (run.outcome, run.trace.error) == ("error", "KeyError")


def test_dead_recorder_is_a_warning_and_the_job_goes_on():
    before = set(psutil.Process().children())
    with pytest.warns(UserWarning, match="recorder process"), labkit.monitor():
        (sidecar,) = set(psutil.Process().children()) - before
        sidecar.kill()
        batches = list(DataLoader(range(3)))
    assert len(batches) == 3


def test_unwritable_file_is_refused_before_the_job_starts(tmp_path):
    with pytest.raises(ValueError, match="no such folder"), labkit.monitor(save=tmp_path / "no" / "run.json"):
        pytest.fail("the job ran")


def test_run_is_saved_when_the_process_is_killed(tmp_path):
    code = "import labkit, os\nwith labkit.monitor(save='run.json'): os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -9
    path = tmp_path / "run.json"
    wait_until(lambda: path.exists() and labkit.load(path).outcome == "killed")
    assert labkit.load(path).trace.samples
