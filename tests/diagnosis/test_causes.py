"""Each cause, from a real run to the finding. The line to be blamed ends in `# here`."""

import ctypes
import gc
import itertools
import os
import queue
import resource
import threading
import time

import pytest
import torch
from support import MB
from torch import nn
from torch.utils.data import DataLoader, Dataset

import labkit
from labkit.diagnosis.causes import CAUSES
from labkit.model.report import HANG_CAUSES
from labkit.probe.census.garbage import survey_youngest
from labkit.probe.census.kinds import Kinds

pytestmark = pytest.mark.slow


def steps(count=150):
    for step in DataLoader(range(count)):
        time.sleep(0.015)
        yield int(step)


def read(dataset, **options):
    return DataLoader(dataset, num_workers=2, multiprocessing_context="fork", **options)


class Items(Dataset):
    def __init__(self, count, fetch):
        self.count, self.fetch = count, fetch

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.fetch(index)


def worker_copy_on_write():
    class Names(Dataset):
        def __init__(self):
            self.names = [f"{index:0150}" for index in range(400_000)]  # here

        def __len__(self):
            return len(self.names)

        def __getitem__(self, index):
            return len(self.names[index])

    dataset = Names()
    for _ in read(dataset, batch_size=2000):
        time.sleep(0.015)


def worker_cache():
    class Cached(Dataset):
        def __init__(self):
            self.decoded = {}

        def __len__(self):
            return 300

        def __getitem__(self, index):
            time.sleep(0.03)
            self.decoded[index] = torch.ones(250_000)  # here
            return index

    list(read(Cached()))


def retained_graph():
    layer, total = nn.Linear(500, 500), 0
    for _ in steps():
        total = total + layer(torch.ones(500, 500)).sum()  # here


def accumulated_tensors():
    history = {"psnr": [], "loss": []}
    for step in steps():
        output = torch.ones(250_000)
        history["psnr"].append(output)  # here
        history["loss"].append(step)


def pinned_storage():
    firsts = []
    for _ in steps():
        firsts.append(torch.ones(500, 500)[0])  # here


def accumulated_hooks():
    layer = nn.Linear(2, 2)
    for _ in steps():
        mask = torch.ones(250_000)
        layer.register_forward_hook(lambda *_, mask=mask: None)  # here


def reference_cycle():
    class Batch:
        def __init__(self):
            self.data = torch.ones(250_000)
            self.owner = self  # here

    gc.set_threshold(100_000)
    for _ in steps(300):
        Batch()


def accumulated_objects():
    log = []
    for step in steps():
        log.extend({"step": step, "text": str(row) * 50} for row in range(1500))  # here


def shared_memory_handles():
    labels = []
    for batch in read(Items(400, int)):
        time.sleep(0.008)
        labels.append(batch)  # here


def leaked_workers():
    started = []
    for _ in range(8):
        started.append(iter(read(Items(100, int))))  # here
        for _ in range(20):
            next(started[-1])
            time.sleep(0.03)


def native_memory():
    malloc = ctypes.CDLL(None).malloc
    malloc.restype = ctypes.c_void_p
    for _ in steps(200):
        ctypes.memset(malloc(2 * MB), 1, 2 * MB)


def leaked_threads():
    def wait_for_ever(batch):
        threading.Event().wait()

    for _ in steps(100):
        threading.Thread(target=wait_for_ever, args=[torch.ones(250_000)], daemon=True).start()  # here


def leaked_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (300, 300))
    shards = []
    for _ in steps(1000):
        shards.append(open(os.devnull))  # noqa: SIM115  # here


def prefetch_backlog():
    waiting = queue.Queue()
    for _ in steps():
        waiting.put(torch.ones(500_000))  # here
    for _ in steps():
        waiting.get()


def fork_deadlock():
    lock, is_held = threading.Lock(), threading.Event()

    def hold():
        with lock:
            is_held.set()
            time.sleep(600)

    def fetch(index):
        with lock:  # here
            return index

    threading.Thread(target=hold, daemon=True).start()
    is_held.wait()
    list(read(Items(4, fetch)))


def stalled_worker():
    def fetch(index):
        return os.read(os.pipe()[0], 1)  # here

    list(read(Items(4, fetch)))


HOLDERS = {
    "worker-copy-on-write": "dataset.names",
    "worker-cache": "dataset.decoded",
    "retained-graph": "total",
    "accumulated-tensors": 'history["psnr"]',
    "pinned-storage": "firsts",
    "accumulated-hooks": "layer._forward_hooks",
    "reference-cycle": "Batch.owner",
    "accumulated-objects": "log",
    "shared-memory-handles": "labels",
    "leaked-workers": "started",
    "leaked-threads": "Thread(target=wait_for_ever)",
    "leaked-files": "shards",
    "prefetch-backlog": "waiting",
}


@pytest.mark.parametrize("cause", [*CAUSES, *HANG_CAUSES])
def test_cause_holder_and_line(cause):
    is_hang = cause in HANG_CAUSES
    run = labkit.trial(globals()[cause.replace("-", "_")], hang_after=2 if is_hang else 60)
    (finding,) = run.report.findings
    assert (finding.cause, finding.holder) == (cause, HOLDERS.get(cause))
    assert finding.source.endswith("# here") if cause != "native-memory" else finding.doubt
    assert finding.fix and not finding.provisional


def test_two_leaks_give_two_findings_with_their_sizes_and_a_forecast():
    def both():
        whole, slices = [], []
        for _ in steps():
            whole.append(torch.ones(500_000))
            slices.append(torch.ones(500, 500)[0])

    heavier, lighter = labkit.trial(both).report.findings
    assert (heavier.holder, lighter.holder) == ("whole", "slices")
    assert heavier.bytes_per_step == pytest.approx(2 * MB, rel=0.2)
    assert heavier.held == pytest.approx(300 * MB, rel=0.2)
    assert 0 < heavier.forecast.steps < heavier.forecast.limit / (1.5 * MB)
    assert lighter.forecast.seconds == heavier.forecast.seconds
    assert lighter.edit == "slices.append(torch.ones(500, 500)[0].clone())"


def test_garbage_is_found_in_the_oldest_generation_and_live_objects_are_not():
    class Knot:
        def __init__(self):
            self.itself = self

    knots = [Knot(), Knot()]
    gc.collect()
    gc.disable()
    try:
        dropped = id(knots.pop())
        garbage = survey_youngest(Kinds()).garbage
    finally:
        gc.enable()
    assert [id(thing) for thing in garbage if type(thing) in (Knot, list)] == [dropped]


def test_cycle_over_a_loader_gets_its_own_fix():
    def alternate():
        batches = itertools.cycle(torch.ones(250_000) for _ in range(10_000))
        for _ in steps():
            next(batches)

    (finding,) = labkit.trial(alternate).report.findings
    assert finding.holder == "batches" and "itertools.repeat" in finding.fix


def test_buffer_that_levels_off_is_no_finding():
    def replay():
        buffer = []
        for _ in steps(250):
            buffer.append(torch.ones(250_000))
            del buffer[:-100]

    report = labkit.trial(replay).report
    assert report.findings == () and "`buffer`" in report.notes[-1]


def test_leak_that_is_over_in_a_moment_is_found():
    def fill():
        kept = []
        for _ in DataLoader(range(150)):
            kept.append(torch.ones(500_000))
        raise torch.OutOfMemoryError

    assert [finding.holder for finding in labkit.trial(fill).report.findings] == ["kept"]


def test_running_out_without_a_leak_shows_where_the_memory_went():
    def too_big():
        model = nn.Linear(5000, 5000)
        optimizer = torch.optim.Adam(model.parameters())
        model(torch.ones(1, 5000)).sum().backward()
        optimizer.step()
        torch.empty(2**50)

    run = labkit.trial(too_big)
    shares = {share.use: round(share.bytes / MB, -1) for share in run.report.breakdown}
    assert (run.outcome, run.report.findings) == ("out-of-memory", ())
    assert (shares["parameters"], shares["gradients"], shares["optimizer state"]) == (100, 100, 200)
    assert "No leak was found" in str(run.report)
