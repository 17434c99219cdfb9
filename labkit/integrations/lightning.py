"""A callback for PyTorch Lightning, under either of its names."""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from labkit.integrations._base import Watching

__all__ = ["MemoryCallback"]

# A Trainer refuses callbacks from the other package, so the one in use comes first.
_NAMES = sorted(("lightning.pytorch", "pytorch_lightning"), key=lambda name: name not in sys.modules)
_INSTALLED = [name for name in _NAMES if find_spec(name.partition(".")[0])]
if not _INSTALLED:
    raise ImportError("This needs Lightning. Install it, or install labkit with its `lightning` extra.")
_Callback: Any = import_module(_INSTALLED[0]).Callback


class MemoryCallback(Watching, _Callback):  # type: ignore[misc]
    """Logs memory to the Trainer's loggers, and reports findings as `labkit.monitor` does.

    `run` is the `Run` of the latest `fit`, `validate`, `test` or `predict`.
    """

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._start(
            trainer.global_rank, trainer.world_size, "" if stage == "fit" else getattr(stage, "value", stage)
        )

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, index: int) -> None:
        if trainer.log_every_n_steps and (index + 1) % trainer.log_every_n_steps == 0:
            self._log(trainer)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._log(trainer)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if not trainer.sanity_checking:
            self._log(trainer)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._stop(exception)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._stop()

    def _log(self, trainer: Any) -> None:
        if figures := self._figures():
            for logger in trainer.loggers:
                logger.log_metrics(figures, step=trainer.global_step)
