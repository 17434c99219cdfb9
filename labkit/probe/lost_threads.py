"""Remember the threads that died of an error, since another thread may then wait for them for ever."""

import collections
import sys
import threading
from typing import Any

from ..model.waits import Loss
from .patches import Function, Patch, wrapped
from .tracebacks import describe_ending

losses: collections.deque[Loss] = collections.deque(maxlen=8)


def follow_threads() -> Patch:
    """Wrap the function that makes each thread's error handler. The job keeps `threading.excepthook`."""
    return Patch.around(threading, "_make_invoke_excepthook", lambda make: wrapped(make(), _note_then_report))


def _note_then_report(report: Function, thread: Any) -> None:
    error = sys.exc_info()[1]
    report(thread)
    if (ending := describe_ending(error)).error:
        losses.append(Loss(f"thread `{vars(thread).get('_name')}`", ending.error, ending.place))
