import ast
import sys
import time
import warnings

import pytest
from support import MB, wait_until
from torch.utils.data import DataLoader

import labkit

pytestmark = pytest.mark.slow

MEASURE = """
import gc, psutil

def runs(count):
    for index in range(count):
        if index % 5:
            labkit.trial(lambda: len(list(DataLoader(range(4), num_workers=1))))
        else:
            with labkit.monitor():
                list(DataLoader(range(4)))

def usage():
    gc.collect()
    tree = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sums = [(p.num_threads(), p.num_fds(), p.memory_info().rss - p.memory_info().shared) for p in tree]
    return [len(tree), *map(sum, zip(*sums))]
"""


def test_many_runs_from_one_kernel_leave_no_growth(kernel, full_size):
    kernel.run(MEASURE + "runs(8)")
    before = ast.literal_eval(kernel.run("usage()"))
    kernel.run(f"runs({200 if full_size else 20})")

    def is_as_before():
        after = ast.literal_eval(kernel.run("usage()"))
        print("processes, threads, descriptors, bytes:", before, after)
        # A socket may be closing, and the allocators take some runs to reach their level.
        slacks = (0, 2, 2, 60 * MB)
        return all(now <= then + slack for now, then, slack in zip(after, before, slacks, strict=True))

    wait_until(is_as_before)  # ipykernel closes the sockets of ended threads only now and then
    assert not list(kernel.temporary.glob("labkit-*"))


def _read(workers, epochs):
    warnings.simplefilter("ignore")  # more workers than cores
    for _ in range(epochs):
        for _ in DataLoader(range(2 * workers), num_workers=workers, multiprocessing_context="fork"):
            time.sleep(0.05)


def test_32_workers():
    def read():
        warnings.simplefilter("ignore")  # more workers than cores
        # It outlives the call, so its workers are in the last sample, however few came before.
        sys.loader = DataLoader(
            range(64), num_workers=32, multiprocessing_context="fork", persistent_workers=True
        )
        list(sys.loader)

    run = labkit.trial(read)
    assert (run.outcome, run.trace.steps, run.trace.notes, run.report.findings) == ("finished", 64, (), ())
    assert {worker.worker for sample in run.trace.samples for worker in sample.workers} == set(range(32))


def test_workers_that_come_and_go():
    run = labkit.trial(_read, args=(2, 25))
    assert (run.outcome, run.trace.steps, run.trace.notes, run.report.findings) == ("finished", 100, (), ())
    assert len({worker.pid for sample in run.trace.samples for worker in sample.workers}) > 2  # some epochs
