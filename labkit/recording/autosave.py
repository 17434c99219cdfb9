"""Keep a run's file up to date while it is being recorded."""

import math
import time
from collections.abc import Callable

from labkit.model.runfile import PathLike, is_stream
from labkit.model.trace import Trace
from labkit.recording.recorder import Recorder


class Autosave:
    def __init__(
        self, recorder: Recorder, path: PathLike | None, write: Callable[[Trace, PathLike], None]
    ) -> None:
        self._write = write
        self._recorder = recorder
        self._path = path
        self._due_at = math.inf if path is None or is_stream(path) else 0.0  # a pipe gets only the last

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due_at:
            before = time.thread_time()
            self.save(self._recorder.trace())
            self._due_at = time.monotonic() + max(1.0, 100 * (time.thread_time() - before))

    def save(self, trace: Trace) -> None:
        if self._path is None:
            return
        with self._recorder.faults_as_notes("report"):
            try:
                self._write(trace, self._path)
            except OSError as error:
                self._recorder.note(
                    f"The run could not be saved to {self._path}: {error.strerror}. "
                    "The job is not affected, and the file keeps what was last saved."
                )
