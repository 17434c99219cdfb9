"""Start the process that records for `monitor`, and talk to it."""

import base64
import contextlib
import queue
import threading
import warnings
from collections.abc import Iterator

from labkit.api.sidecar_messages import Figures, Picture, Recorded, StartMonitor
from labkit.model.errors import LabkitWarning
from labkit.model.trace import Trace
from labkit.probe.census.gauges import release_free_pages
from labkit.probe.invitation import update_invitation
from labkit.probe.probe import Probe, ProcessRole
from labkit.probe.process import process
from labkit.probe.threads import Flag, signals_blocked, start_hidden_thread
from labkit.probe.tracebacks import describe_ending
from labkit.recording.helpers import start_helper
from labkit.recording.targets.block import BlockEnded, Listening
from labkit.views.notebook import LiveView, threads_can_draw

_PATIENCE_SECONDS = 120
_FIGURES_SECONDS = 5
_GONE = "labkit's recorder process has ended or does not answer"


class SidecarClient:
    """The monitored process's end of `labkit.api.sidecar`."""

    def __init__(self, live: LiveView) -> None:
        self._live = live
        self._traces: queue.SimpleQueue[Trace | None] = queue.SimpleQueue()
        self._has_figures = Flag()
        self._cleanup = contextlib.ExitStack()
        self._probe: Probe | None = None
        self._picture: Picture | None = None  # the next one to draw
        self.latest: dict[str, float] = {}

    def start(self, request: StartMonitor) -> None:
        with failures_as_warnings("start recording"):
            _, self._channel = start_helper("labkit.api.sidecar", detached=True)
            for step in (update_invitation, process.tidy, self._channel.hang_up):
                self._cleanup.callback(step)
            self._channel.send(request)
            if not self._channel.poll(_PATIENCE_SECONDS):
                raise EOFError
            address = self._channel.receive(Listening).address
            if request.view:  # IPython keeps a socket for each thread that displays, until it sees it end
                with signals_blocked():
                    threading.Thread(target=self._listen, name="labkit", daemon=True).start()
            else:
                start_hidden_thread(self._listen)
            release_free_pages()
            self._probe = process.connect(address, ProcessRole(is_whole_process=False, is_root=True))
            update_invitation()
            self._probe.await_first_sample()
            self._has_figures.wait(_FIGURES_SECONDS)  # a callback may log them at once

    def stop(self, error: BaseException | None) -> Trace | None:
        with self._cleanup, failures_as_warnings("finish recording"):
            if self._probe:
                self._probe.end(describe_ending(error), error)
                self._channel.send(BlockEnded())
                if (trace := self._traces.get(timeout=_PATIENCE_SECONDS)) is None:
                    raise EOFError
                return trace
        return None

    def _listen(self) -> None:
        with contextlib.suppress(Exception):  # a hidden thread's traceback would land in the job's output
            while True:
                message: object = self._channel.receive(Figures, Picture, Recorded)
                if isinstance(message, Picture):
                    self._show(message)
                elif isinstance(message, Figures):
                    self.latest = dict(zip(message.names, message.values, strict=True))
                    self._has_figures.set()
                elif isinstance(message, Recorded):
                    self._traces.put(message.trace)
        self._channel.close()
        self.latest = {}
        self._has_figures.set()
        self._traces.put(None)

    def _show(self, picture: Picture) -> None:
        is_draw_due, self._picture = self._picture is not None, picture
        if threads_can_draw():
            self._draw()
        elif not is_draw_due:
            process.at_next_step(self._draw)

    def _draw(self) -> None:
        picture, self._picture = self._picture, None
        if picture and self._probe and not self._probe.is_closed:
            with failures_as_warnings("draw the plot"):
                self._live.set_picture(base64.b64decode(picture.png), picture.caption)


@contextlib.contextmanager
def failures_as_warnings(task: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        reason = _GONE if isinstance(error, EOFError | queue.Empty) else error
        with contextlib.suppress(LabkitWarning):  # the job may have made warnings errors
            warnings.warn(f"labkit could not {task}: {reason}", LabkitWarning, stacklevel=3)
