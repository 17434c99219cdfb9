"""Recognise an out-of-memory error, and read its numbers."""

import contextlib
import os
import re

from ..model.shortage import Refusal
from .devices import kinds_in_use, total_and_taken

_SIZE = r"([\d.]+) ?([KMGTPE]i?B|bytes)"
_REQUESTED = re.compile(rf"(?:ried|nable) to allocate {_SIZE}")
_ALLOCATED = re.compile(rf"{_SIZE} is allocated")
_UNUSED = re.compile(rf"{_SIZE} is reserved (?:by PyTorch )?but unallocated")
_SHARED_MEMORY = re.compile(r"(</torch_|shared memory).*No space left|out of shared memory", re.DOTALL)
_DEVICE = re.compile(r"(\w+)(?: error:| backend)? out of memory")


def refused_error(error: BaseException | None) -> BaseException | None:
    """The out-of-memory error that `error` is, or that it passes on."""
    for _ in range(10):  # errors can lead to each other
        if error is None or _is_out_of_memory(error) or _SHARED_MEMORY.search(_message(error)):
            return error
        error = error.__context__ if isinstance(error, SystemExit) else error.__cause__
    return None


def _is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    # The CPU and MPS allocators raise a plain RuntimeError.
    return "out of memory" in _message(error) or "can't allocate memory" in _message(error)


def refusal_of(error: BaseException) -> Refusal:
    """`error` is one that `refused_error` gave."""
    text = _message(error)
    if _SHARED_MEMORY.search(text):
        return Refusal("/dev/shm", capacity=_size_of_shared_memory(), is_certain="No space left" in text)
    if type(error).__module__.startswith("numpy") and "shape" in vars(error):
        array = vars(error)
        return Refusal("host", error._total_size, tuple(array["shape"]), array["dtype"].name)  # type: ignore[attr-defined]
    named = _DEVICE.search(text)
    kind = named[1].lower() if named else ""
    if kind not in ("cuda", "hip", "xpu", "mps", *kinds_in_use()):
        return Refusal("host", _size(_REQUESTED, text))
    kind, number = kind.replace("hip", "cuda"), re.search(r"GPU (\d+)", text)
    index = int(number[1]) if number else 0
    capacity = taken = None
    if kind in kinds_in_use():
        with contextlib.suppress(RuntimeError, AttributeError):
            capacity, taken = total_and_taken.__wrapped__(kind, index)  # another job may have come since
    name = kind if kind == "mps" else f"{kind}:{index}"
    requested, allocated, unused = (_size(pattern, text) for pattern in (_REQUESTED, _ALLOCATED, _UNUSED))
    return Refusal(name, requested, allocated=allocated, unused=unused, capacity=capacity, taken=taken)


def _message(error: BaseException) -> str:
    texts = error.args if isinstance(error, RuntimeError) else ()
    return " ".join(text for text in texts if isinstance(text, str))


def _size(pattern: re.Pattern[str], text: str) -> int | None:
    """PyTorch's units are powers of 1,024, also where it writes "MB"."""
    match = pattern.search(text)
    return round(float(match[1]) * 1024 ** "bKMGTPE".index(match[2][0])) if match else None


def _size_of_shared_memory() -> int | None:
    with contextlib.suppress(OSError):
        status = os.statvfs("/dev/shm")
        return status.f_blocks * status.f_frsize
    return None
