"""Let one lesson run on CUDA, on MPS or in host memory."""

import torch

from labkit.api.run import Run
from labkit.model.units import parse_size


def pick_device() -> str:
    """Return "cuda" or "mps" if there is one, and otherwise "cpu"."""
    if torch.cuda.device_count():  # unlike is_available(), this leaves CUDA usable in later forks
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def limit_device(device: str, size: int | str) -> None:
    """Make PyTorch raise its out-of-memory error beyond `size`. On the CPU, `max_memory` is the limit."""
    limit = parse_size(size)
    if device == "cuda":
        total = torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory
        torch.cuda.set_per_process_memory_fraction(min(limit / total, 1.0))
    elif device == "mps":
        torch.mps.set_per_process_memory_fraction(min(limit / torch.mps.recommended_max_memory(), 1.0))


def growth(run: Run) -> int:
    """The bytes by which a run's memory rose: on its device if it used one, and otherwise on the host."""
    return run.trace.growth if run.trace.device_growth is None else run.trace.device_growth
