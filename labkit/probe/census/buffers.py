"""The memory behind a tensor or an array, read through the base types so that no subclass is asked."""

import mmap
import sys
from dataclasses import dataclass
from typing import Any

from ..devices import loaded_torch


@dataclass(slots=True)
class View:
    """A tensor's or array's window on a buffer."""

    buffer: int  # identifies it
    size: int  # of the whole buffer
    visible: int
    sharers: int  # how many views the buffer has
    on_device: bool = False
    shared: bool = False


def _count_own_references() -> int:
    """A local variable's, and before Python 3.14 one for the call too."""
    whole = object()
    return sys.getrefcount(whole)


_OWN_REFERENCES = _count_own_references()


def tensor_field(tensor: Any, name: str) -> Any:
    """An attribute as torch defines it, or None where torch refuses."""
    try:
        return getattr(loaded_torch()._C.TensorBase, name).__get__(tensor)
    except (RuntimeError, AttributeError):  # grad_fn raises on a view that was changed in place
        return None


def views_of_tensor(tensor: Any) -> list[View]:
    torch = loaded_torch()
    base = torch._C.TensorBase
    try:
        if tensor_field(tensor, "is_sparse"):
            return views_of_tensor(base._values(tensor)) + views_of_tensor(base._indices(tensor))
        storage = base.untyped_storage(tensor)
        device, size, count = storage.device.type, storage.nbytes(), base.numel(tensor)
        # While torch.compile traces, sizes are symbols, and comparing one adds a guard to the job's graph.
        if device == "meta" or type(size) is not int or type(count) is not int or not size:
            return []
        visible = min(count * base.element_size(tensor), size)
        # Less the storage's own Python object, and the base that a view keeps.
        sharers = torch._C._storage_Use_Count(storage._cdata) - 1 - base._is_view(tensor)
        is_host = device == "cpu"
        return [View(storage._cdata, size, visible, sharers, not is_host, is_host and storage.is_shared())]
    except (RuntimeError, AttributeError):  # a layout without a storage
        return []


def array_field(array: Any, name: str) -> Any:
    return getattr(sys.modules["numpy"].ndarray, name).__get__(array)


def views_of_array(array: Any) -> list[View]:
    ndarray, torch = sys.modules["numpy"].ndarray, loaded_torch()
    visible, whole = array_field(array, "nbytes"), array
    while issubclass(type(owner := array_field(whole, "base")), ndarray):
        whole = owner
    if torch and issubclass(type(owner), torch.Tensor):
        views = views_of_tensor(owner)
        for view in views:
            view.visible = min(visible, view.size)
            view.sharers = max(
                view.sharers - 1, 1 if whole is array else sys.getrefcount(whole) - _OWN_REFERENCES
            )
        return views
    if issubclass(type(owner), mmap.mmap):
        return []  # the system can drop a file's pages
    size = len(owner) if type(owner) is bytes else array_field(whole, "nbytes")
    sharers = 1 if whole is array else sys.getrefcount(whole) - _OWN_REFERENCES
    return [View(id(owner if type(owner) is bytes else whole), size, min(visible, size), sharers)]
