"""Start the process that records for `monitor`, and talk to it."""

import _thread
import base64
import contextlib
import os
import queue
import warnings
from collections.abc import Iterator

from labkit.model.codec import decode, encode
from labkit.model.errors import LabkitWarning
from labkit.model.runfile import PathLike
from labkit.model.trace import Trace
from labkit.probe.census.gauges import release_free_pages
from labkit.probe.channel import Message
from labkit.probe.probe import Probe
from labkit.probe.stacks import frames_of
from labkit.recording.helpers import start_helper
from labkit.recording.recorder import Settings
from labkit.views.notebook import LiveView

_PATIENCE_SECONDS = 120


class SidecarClient:
    """The monitored process's end of `labkit.api.sidecar`."""

    def __init__(self, live: LiveView) -> None:
        self._live = live
        self._replies: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._cleanup = contextlib.ExitStack()
        self._is_recording = False
        self.latest: dict[str, float] = {}

    def start(self, settings: Settings, save: PathLike | None, view: str) -> None:
        with faults_as_warnings("start recording"):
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
        with self._cleanup, faults_as_warnings("finish recording"):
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
def faults_as_warnings(task: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        warnings.warn(f"labkit could not {task}: {error}", LabkitWarning, stacklevel=3)
