"""Keep a run's file up to date while it is being recorded."""

import time

from labkit.recording.recorder import Recorder
from labkit.runfile import PathLike, save_trace
from labkit.trace import Trace


class Autosave:
    def __init__(self, recorder: Recorder, path: PathLike | None) -> None:
        self._recorder = recorder
        self._path = path
        self._due_at = 0.0

    def save_if_due(self) -> None:
        if self._path is not None and time.monotonic() >= self._due_at:
            before = time.thread_time()
            self.save(self._recorder.trace())
            self._due_at = time.monotonic() + max(1.0, 100 * (time.thread_time() - before))

    def save(self, trace: Trace) -> None:
        if self._path is not None:
            try:
                save_trace(trace, self._path)
            except OSError as error:
                self._recorder.note(f"The run could not be saved to {self._path}: {error.strerror}.")
