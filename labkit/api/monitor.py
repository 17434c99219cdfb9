"""Record the current process, through a recorder in a process beside it."""

import contextlib
import os
from collections.abc import Iterator

from labkit.api.run import Run
from labkit.api.sidecar_client import SidecarClient, faults_as_warnings
from labkit.model.runfile import PathLike, check_writable
from labkit.model.trace import Trace
from labkit.model.units import check_hang_after
from labkit.probe.channel import Message
from labkit.probe.stacks import describe_ending
from labkit.recording.recorder import Settings
from labkit.views.notebook import LiveView, check_view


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
        check_hang_after(hang_after)
        if save is not None:
            check_writable(save)
        self.run = Run(Trace(label=str(label)))
        self._save, self._view = save, view
        self._settings = Settings(label=str(label), hang_after=hang_after)
        self._live = LiveView(self.run.trace, view, "all")
        self._sidecar = SidecarClient(self._live)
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
        with faults_as_warnings("show the run"):
            self._live.finish([self.run.trace])
        self.run._mark_drawn(self._view)
