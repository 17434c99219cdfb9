"""The probes of this process. Recordings can nest, and each goes on in the process's children."""

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any

from . import lost_threads
from .counters import WORKER_NUMBER, page
from .dumps import dumps
from .pacing import Pacer, anonymous_bytes
from .patches import AfterImports, Function, Patch, wrapped
from .probe import Probe, ProcessRole
from .steps import StepHooks
from .threads import is_library_thread
from .tracebacks import describe_ending


class _Process:
    def __init__(self) -> None:
        self.for_forks: list[str] = []  # addresses at which only this process's forks are recorded
        self._probes: list[Probe] = []
        self._hooks: StepHooks | None = None
        self._undo = contextlib.ExitStack()
        self._threads_at_fork: tuple[str, ...] = ()
        self._changing = threading.RLock()
        self._before_end: Callable[[], None] = lambda: None

    @property
    def addresses(self) -> list[str]:
        return [*self.for_forks, *(probe.address for probe in self._probes if not probe.is_closed)]

    def connect(self, address: str, role: ProcessRole) -> Probe:
        with self._changing:
            if self._hooks is None:
                self._hooks = StepHooks()
                self._undo.callback(AfterImports({"multiprocessing.process": self._hook_children}).remove)
                self._undo.callback(lost_threads.follow_threads().remove)
            try:
                probe = Probe(address, self._hooks, role)
                self._probes.append(probe)
            finally:
                self.tidy()
            return probe

    def join(self, addresses: Iterable[str], role: ProcessRole) -> None:
        for address in addresses:
            if address not in self.addresses:
                with contextlib.suppress(Exception):  # the recording is over, or no thread can start
                    self.connect(address, role)

    def at_next_step(self, call: Callable[[], None]) -> None:
        """The job's own thread calls it."""
        if hooks := self._hooks:
            hooks.pending_calls.append(call)

    def take_anatomy_of_first_steps(self) -> None:
        from .first_steps import FirstSteps

        def tell(message: object) -> None:
            for probe in self._probes:
                probe.tell(message)

        if self._hooks:
            first_steps = FirstSteps(tell)
            self._hooks.at_each_step, self._before_end = first_steps.at_step, first_steps.finish

    def tidy(self) -> None:
        """Once the last probe has closed, take every hook out again."""
        with self._changing:
            self._probes = [probe for probe in self._probes if not probe.is_closed]
            if not self._probes:
                dumps.close()
                self._undo.close()
                if self._hooks:
                    self._hooks.remove()
                self._hooks = None

    def end(self, error: BaseException | None) -> None:
        """This process's program is over."""
        with contextlib.suppress(Exception, KeyboardInterrupt):
            self._before_end()
            for probe in self._probes:
                if not probe.is_closed:
                    probe.end(describe_ending(error), error)

    def close(self) -> None:
        for probe in self._probes:
            probe.close()

    def before_fork(self) -> None:
        if self._probes:
            others = [thread for thread in threading.enumerate() if thread.ident != threading.get_ident()]
            self._threads_at_fork = tuple(thread.name for thread in others if not is_library_thread(thread))

    def after_fork(self) -> None:
        self._changing = threading.RLock()
        addresses, self.for_forks = self.addresses, []
        while self._probes:
            self._probes.pop().leave_to_parent()
        page.reset()
        lost_threads.losses.clear()
        dumps.leave_to_parent()
        if self._hooks:
            self._hooks.backward_passes, self._hooks.pacer, self._hooks.pending_calls = 0, Pacer(), []
        caller = sys._getframe().f_back
        runs_a_program_next = caller is not None and caller.f_code.co_name == "_execute_child"  # subprocess
        if addresses and not runs_a_program_next:
            role = ProcessRole(
                is_child=True, lost_threads=self._threads_at_fork, inherited=anonymous_bytes() or None
            )
            self.join(addresses, role)

    def _hook_children(self, module: Any) -> None:
        self._undo.callback(Patch.around(module.BaseProcess, "_bootstrap", self._bootstrap).remove)

    def _bootstrap(self, bootstrap: Function, child: Any, *args: Any, **kwargs: Any) -> Any:
        """A multiprocessing child prints its error and exits without `atexit`."""

        def run_then_end(run: Function) -> None:
            patch.remove()
            try:
                run()
            except BaseException as error:
                self._end_unless_worker(error)
                raise
            self._end_unless_worker(None)

        patch = Patch(child, "run", wrapped(child.run, run_then_end))
        return bootstrap(child, *args, **kwargs)

    def _end_unless_worker(self, error: BaseException | None) -> None:
        if not page.values[WORKER_NUMBER]:
            self.end(error)


process = _Process()
atexit.register(process.close)
os.register_at_fork(before=process.before_fork, after_in_child=process.after_fork)
