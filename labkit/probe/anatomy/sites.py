"""Measure a step so that runs at different sizes can be compared, operation by operation."""

import gc
import sys
import time
from collections import defaultdict
from collections.abc import Callable

from ...model.anatomy import Phase
from ...model.fit import Measurement, Site
from ..devices import loaded_torch
from .summary import DeviceHistory
from .tracer import Tracer


def measure(make_step: Callable[[int], object], size: int) -> Measurement | str:
    """For a child process. Returns the name of a type if `make_step` returns no function."""
    sys.setprofile(None)  # a trial would keep the local variables of `make_step` alive
    if torch := loaded_torch():
        torch.manual_seed(0)  # shapes that depend on random data are then alike at each size
    step = make_step(size)
    if not callable(step):
        return type(step).__name__
    gc.collect()
    started = time.monotonic()
    step()  # the optimizer creates its state in the first step
    seconds = time.monotonic() - started
    tracer = Tracer()
    tracer.start()
    try:
        step()
        history = tracer.stop_with_history()
    finally:
        tracer.cancel()
    return Measurement(size, history.device, max(history.totals()) + history.unused, seconds, _sites(history))


def _sites(history: DeviceHistory) -> tuple[Site, ...]:
    # In a process of its own, a tensor that the step does not use still belongs to the job.
    totals = [total + history.unused for total in history.totals()]
    levels: dict[tuple[str, Phase], list[tuple[int, int]]] = defaultdict(list)
    levels["start", "forward"].append((totals[0], 0))
    operation, held = None, 0
    for change, before, after in zip(history.changes, totals, totals[1:], strict=False):
        if change.operation is None or change.operation is not operation:
            operation, held = change.operation, before
        if not change.is_free:
            spans = [span.name for span in (change.node, operation) if span]
            levels[" ".join([*map(str, change.place), *spans]), change.phase].append((held, after - held))
    return tuple(Site(*key, *zip(*pairs, strict=True)) for key, pairs in levels.items())
