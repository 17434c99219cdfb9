"""Record the current process, through a recorder in a process beside it."""

import _thread
import base64
import contextlib
import os
import queue
import warnings
from collections.abc import Iterator

from labkit.api.run import Run
from labkit.channel import Message
from labkit.codec import decode, encode
from labkit.errors import LabkitWarning
from labkit.inspection.census.gauges import release_free_pages
from labkit.inspection.probe import Probe
from labkit.inspection.stacks import describe_ending, frames_of
from labkit.recording.helpers import start_helper
from labkit.recording.recorder import Settings
from labkit.runfile import PathLike, check_writable
from labkit.trace import Trace
from labkit.units import check_seconds
from labkit.views.notebook import LiveView, check_view

_PATIENCE_SECONDS = 120


@contextlib.contextmanager
def monitor(
    save: PathLike | None = None, *, label: str = "", hang_after: float = 60.0, view: str = "auto"
) -> Iterator[Run]:
    """Record and diagnose this process and its workers while the block runs. It stops nothing.

    Gives a `Run`, which is complete once the block has ended.

    Args:
        save: A file that is kept up to date while the block runs, so that it survives a kill.
        label, hang_after, view: As for `trial`.
    """
    monitoring = Monitoring(save, label, hang_after, view)
    try:
        monitoring.start()
        yield monitoring.run
    except BaseException as error:
        monitoring.stop(error)
        raise
    monitoring.stop()


class Monitoring:
    """`monitor`, for callers that cannot use a `with` block."""

    def __init__(self, save: PathLike | None, label: str, hang_after: float, view: str) -> None:
        check_view(view)
        check_seconds("hang_after", hang_after or 0)
        if save is not None:
            check_writable(save)
        self.run = Run(Trace(label=str(label)))
        self._save, self._view = save, view
        self._settings = Settings(label=str(label), hang_after=hang_after)
        self._live = LiveView(self.run.trace, view, "all")
        self._sidecar = _Sidecar(self._live)
        self._pid = os.getpid()

    @property
    def latest(self) -> dict[str, float]:
        """The newest figures, by names that suit a logger. Reading them waits for nothing."""
        return self._sidecar.latest

    def start(self) -> None:
        self._sidecar.start(self._settings, self._save, self._view)

    def stop(self, error: BaseException | None = None) -> None:
        if os.getpid() != self._pid:
            return  # a fork must not end its parent's recording
        ending: Message = describe_ending(error)
        if error:
            self._sidecar.keep_for_last_look(error)
        self.run.trace = self._sidecar.stop(ending) or Trace(self._settings.label, ending["outcome"])
        with _faults_as_warnings("show the run"):
            self._live.finish([self.run.trace])
        self.run._mark_drawn(self._view)


class _Sidecar:
    """The monitored process's end of `labkit.api.sidecar`."""

    def __init__(self, live: LiveView) -> None:
        self._live = live
        self._replies: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._cleanup = contextlib.ExitStack()
        self._is_recording = False
        self.latest: dict[str, float] = {}

    def start(self, settings: Settings, save: PathLike | None, view: str) -> None:
        with _faults_as_warnings("start recording"):
            process, self._channel = start_helper("labkit.api.sidecar")
            for step in (process.wait, process.kill, self._channel.hang_up):
                self._cleanup.callback(step)
            _thread.start_new_thread(self._listen, ())
            request = {
                "pid": os.getpid(),
                "settings": encode(settings),
                "save": None if save is None else os.path.abspath(save),
                "view": view if self._live.is_live else None,
            }
            self._probe = Probe(self._ask(request)["address"])
            self._cleanup.callback(self._probe.close)
            release_free_pages()
            self._ask({"start": True})
            self._is_recording = True

    def keep_for_last_look(self, error: BaseException) -> None:
        if self._is_recording:
            self._probe.keep_for_last_look(frames_of(error))

    def stop(self, ending: Message) -> Trace | None:
        with self._cleanup, _faults_as_warnings("finish recording"):
            if self._is_recording:
                return decode(Trace, self._ask(ending)["trace"])
        return None

    def _ask(self, message: Message) -> Message:
        with contextlib.suppress(EOFError, queue.Empty):
            self._channel.send(message)
            if reply := self._replies.get(timeout=_PATIENCE_SECONDS):
                return reply
        raise RuntimeError("its recorder process has ended or does not answer")

    def _listen(self) -> None:
        try:
            while True:
                message = self._channel.receive()
                if "png" in message:
                    self._live.set_frame(base64.b64decode(message["png"]), message["status"])
                elif "latest" in message:
                    self.latest = message["latest"]
                else:
                    self._replies.put(message)
        except EOFError:
            self._channel.close()
        finally:
            self.latest = {}
            self._replies.put(None)


@contextlib.contextmanager
def _faults_as_warnings(task: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        warnings.warn(f"labkit could not {task}: {error}", LabkitWarning, stacklevel=3)
