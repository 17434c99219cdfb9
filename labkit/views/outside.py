"""A job's processes, as they look from outside."""

import collections
from collections.abc import Mapping, Sequence

from labkit.model.trace import Activity, Trace
from labkit.model.units import format_duration, format_size
from labkit.views.document import Block, Paragraph, Table

_STATES: dict[Activity, str] = {
    "running": "running",
    "idle": "idle",
    "lock": "on a lock",
    "sleeping": "sleeping",
    "reading": "reading",
    "disk": "waiting for disk",
    "stopped": "stopped",
    "unknown": "unknown",
}
_LONG_ON_A_LOCK = 10.0


def describe_processes(trace: Trace, threads: Mapping[int, Sequence[Activity]]) -> list[Block]:
    if not trace.samples:
        return []
    rows, warnings = [], []
    for index, process in enumerate(trace.samples[-1].processes):
        life = [(s.seconds, p) for s in trace.samples for p in s.processes if p.pid == process.pid]
        name = "main" if index == 0 else "child" if process.worker is None else f"worker {process.worker}"
        private, first = process.memory.private, life[0][1].memory.private
        change = (
            ""
            if private is None or first is None
            else f"{'+' if private >= first else '−'}{format_size(abs(private - first))}"
        )
        counts = collections.Counter(threads.get(process.pid, ()))
        states = ", ".join(f"{count} {_STATES[state]}" for state, count in counts.most_common())
        rows.append((name, str(process.pid), format_size(private), change, _STATES[process.activity], states))
        since = next((seconds for seconds, then in reversed(life) if then.activity != "lock"), life[0][0])
        if process.worker is not None and trace.seconds - since >= _LONG_ON_A_LOCK:
            warnings.append(
                Paragraph(
                    f"{name.capitalize()} has been on a lock for {format_duration(trace.seconds - since)}, "
                    f"which may be a deadlock. `py-spy dump --pid {process.pid}` shows where."
                )
            )
    return [Table(("process", "pid", "private", "change", "main thread", "all threads"), rows), *warnings]
