"""Reproduce, watch and diagnose the ways PyTorch training runs out of memory or hangs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from labkit.model import display as _display
from labkit.model.errors import require_unix as _require_unix

if TYPE_CHECKING:
    from labkit.api.anatomy import anatomy as anatomy
    from labkit.api.explore import explore as explore
    from labkit.api.fit import fit as fit
    from labkit.api.holders import holders as holders
    from labkit.api.leftovers import leftovers as leftovers
    from labkit.api.magics import load_ipython_extension as load_ipython_extension
    from labkit.api.monitor import monitor as monitor
    from labkit.api.run import Run as Run
    from labkit.api.run import load as load
    from labkit.api.trial import compare as compare
    from labkit.api.trial import trial as trial
    from labkit.data.hdf5_dataset import Hdf5Dataset as Hdf5Dataset
    from labkit.data.image_folder import ImageFolder as ImageFolder
    from labkit.data.opencv import opencv_worker_init as opencv_worker_init
    from labkit.data.records.packing import pack as pack
    from labkit.data.records.store import RecordStore as RecordStore
    from labkit.data.shared_list import SharedList as SharedList
    from labkit.data.tensor_spool import TensorSpool as TensorSpool
    from labkit.model.report import Finding as Finding
    from labkit.model.report import Report as Report
    from labkit.model.trace import Trace as Trace

# Loaded on first use, so that a job which needs only a Dataset imports nothing else.
_HOMES = {
    "anatomy": "api.anatomy",
    "compare": "api.trial",
    "explore": "api.explore",
    "fit": "api.fit",
    "holders": "api.holders",
    "load_ipython_extension": "api.magics",
    "leftovers": "api.leftovers",
    "monitor": "api.monitor",
    "Run": "api.run",
    "load": "api.run",
    "trial": "api.trial",
    "ImageFolder": "data.image_folder",
    "opencv_worker_init": "data.opencv",
    "Hdf5Dataset": "data.hdf5_dataset",
    "pack": "data.records.packing",
    "RecordStore": "data.records.store",
    "SharedList": "data.shared_list",
    "TensorSpool": "data.tensor_spool",
    "Finding": "model.report",
    "Report": "model.report",
    "Trace": "model.trace",
}
_NEED_UNIX = (
    "compare",
    "explore",
    "fit",
    "holders",
    "leftovers",
    "load_ipython_extension",
    "monitor",
    "trial",
)
__all__ = list(_HOMES)

_display.presenter = lambda: import_module("labkit.api.presenter")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'labkit' has no attribute {name!r}")
    if name in _NEED_UNIX:
        _require_unix()
    return getattr(import_module(f"labkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
