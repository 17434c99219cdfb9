"""Run a function again and again, with knobs."""

import contextlib
import dataclasses
import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any

from labkit.api.reports import summary_of
from labkit.api.run import Run
from labkit.api.trial import HANG_AFTER, TIME_LIMIT, run_call, trial_settings
from labkit.model.errors import LabkitError
from labkit.recording.settings import Settings
from labkit.recording.targets.call_pickling import pack_call
from labkit.views.notebook import check_view, in_notebook, threads_can_draw
from labkit.views.panel import STAND_IN, Knob, Panel

_EARLIER_RUNS = 5


class Explorer:
    """What `explore` gives. `runs` are the runs so far, the newest last."""

    def __init__(
        self, function: Callable[..., object], knobs: dict[str, Knob], settings: Settings, view: str
    ) -> None:
        self.runs: list[Run] = []
        self._function, self._settings = function, settings
        self._stopping = threading.Event()
        self._is_running = threading.Lock()
        self._panel = Panel(knobs, view, self._start, self._stopping.set) if in_notebook() else None

    def _start(self, values: dict[str, Any]) -> None:
        if not self._is_running.acquire(blocking=False):
            return
        self._stopping.clear()
        if threads_can_draw():  # the kernel then stays free to hear the Stop button
            threading.Thread(target=self._run, args=(values,), daemon=True).start()
        else:
            self._run(values)

    def _run(self, values: dict[str, Any]) -> None:
        assert self._panel
        label = ", ".join(f"{name}={value}" for name, value in values.items())
        shown = self.runs[-_EARLIER_RUNS:]
        try:
            self._panel.begin()
            call = pack_call(functools.partial(self._function, **values), ())
            settings = dataclasses.replace(self._settings, label=label)
            with contextlib.suppress(KeyboardInterrupt):  # the run then counts as interrupted
                run_call(call, settings, self._panel, shown, self._stopping.is_set)
            self.runs.append(shown[-1])
            self._panel.finish([run.trace for run in shown], summary_of([shown[-1].trace]))
        except Exception as error:  # a thread's traceback would land in some other cell
            self._panel.fail(error)
        finally:
            self._is_running.release()
            self._panel.rest()

    def _ipython_display_(self) -> None:
        if self._panel:
            self._panel.show()
        else:
            print(self)

    def __repr__(self) -> str:
        return f"<{STAND_IN}>"


def explore(
    fn: Callable[..., object],
    /,
    *,
    max_memory: int | str | None = None,
    hang_after: float = HANG_AFTER,
    view: str = "auto",
    **knobs: Sequence[Any],
) -> Explorer:
    """A panel that runs `fn` as `trial` does, with a slider for each of its arguments in `knobs`.

    A knob is a list or range of values, such as `workers=[0, 2, 4]`, and starts at `fn`'s default if that
    is among them. Earlier runs stay as faint lines. `max_memory` holds whatever the knobs say.
    """
    check_view(view)
    for name, values in knobs.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not 0 < len(values) <= 1000:
            raise LabkitError(
                f"{name} must be a list or range of up to 1,000 values, as in {name}=[1, 2, 4]."
            )
    try:
        signature = inspect.signature(fn)
        signature.bind(**knobs)
    except TypeError as error:
        raise LabkitError(f"The knobs must be the function's arguments: {error}.") from None
    defaults = {name: parameter.default for name, parameter in signature.parameters.items()}
    return Explorer(
        fn,
        {name: Knob(list(values), defaults.get(name)) for name, values in knobs.items()},
        trial_settings(max_memory, hang_after, TIME_LIMIT),
        view,
    )
