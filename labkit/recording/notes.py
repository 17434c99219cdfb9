"""What could not be measured, and why."""

import contextlib
import logging
from collections.abc import Iterator

from labkit.probe.source import origin_of

_MOST_NOTES = 20
_log = logging.getLogger(__name__)


class Notes:
    def __init__(self) -> None:
        self.texts: tuple[str, ...] = ()

    def add(self, text: str) -> None:
        if text not in self.texts and len(self.texts) < _MOST_NOTES:
            self.texts += (text,)

    @contextlib.contextmanager
    def of_failures(self, task: str) -> Iterator[None]:
        """Turn an error in labkit into a note, so that it ends neither the job nor the recording."""
        try:
            yield
        except Exception as error:
            _log.debug("failed to %s", task, exc_info=True)
            self.add(f"labkit failed to {task} ({origin_of(error)}).")
