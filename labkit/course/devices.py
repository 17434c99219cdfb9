"""Let one lesson run on a GPU or in host memory."""

import torch

from labkit.api.run import Run
from labkit.model.units import parse_size
from labkit.probe.devices import total_and_taken
from labkit.system.accelerator import find_accelerator


def pick_device() -> str:
    """Return a device that PyTorch can compute on, such as "cuda" or "mps", and otherwise "cpu"."""
    device = find_accelerator()
    if device.problem:
        print(f"PyTorch cannot use {device.kind}: {device.problem}. So this lesson runs on the CPU.")
    return "cpu" if device.problem else device.kind


def limit_device(device: str, size: int | str) -> None:
    """Make PyTorch raise its out-of-memory error beyond `size`. On the CPU, `max_memory` is the limit."""
    limit = parse_size(size)
    if device != "cpu":
        place = torch.empty(1, device=device).device  # this also starts the device
        total, _ = total_and_taken(place.type, place.index or 0)
        torch.get_device_module(place).set_per_process_memory_fraction(min(limit / total, 1.0))


def growth(run: Run) -> int:
    """The bytes by which a run's memory rose: on its device if it used one, and otherwise on the host."""
    return run.trace.growth if run.trace.device_growth is None else run.trace.device_growth
