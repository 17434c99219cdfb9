"""A callback for Hugging Face's Trainer."""

import sys
from typing import Any

from labkit.integrations._base import Watching

try:
    from transformers.trainer_callback import CallbackHandler, TrainerCallback
except ImportError as error:
    raise ImportError(
        "This needs transformers. Install it, or install labkit with its `transformers` extra."
    ) from error

__all__ = ["MemoryCallback"]


class MemoryCallback(Watching, TrainerCallback):  # type: ignore[misc]
    """Adds memory figures to everything that the Trainer logs, and reports findings as `labkit.monitor` does.

    `run` is the `Run` of the latest `train`.
    """

    _misses_exceptions = True

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # The loggers are callbacks too, and come before the user's. Only our caller has their list.
        handler = sys._getframe(1).f_locals.get("self")
        if isinstance(handler, CallbackHandler):
            handler.callbacks.insert(0, handler.callbacks.pop(handler.callbacks.index(self)))
        self._start(args.process_index, args.world_size)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **kwargs: Any) -> None:
        figures = self._figures()
        for entry in (logs, *state.log_history[-1:]):
            entry.update(figures)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._stop()
