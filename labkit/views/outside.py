"""A job's processes, as they look from outside."""

import collections
from collections.abc import Mapping, Sequence

from labkit.model.trace import Activity, Trace
from labkit.model.units import format_size
from labkit.views.document import Block, Code, Paragraph, Table
from labkit.views.hangs import format_stack

_STATES: dict[Activity, str] = {
    "running": "running",
    "idle": "idle",
    "lock": "waiting on a lock",
    "sleeping": "sleeping",
    "reading": "reading",
    "joining": "waiting for a child",
    "disk": "waiting for disk",
    "stopped": "stopped",
    "unknown": "unknown",
}
_NO_STACKS = (
    "labkit has no Python stacks for this job. It gets them from py-spy: `pip install py-spy`. "
    "py-spy needs permission to use ptrace, so run `labkit watch` with `sudo`, or start the container with "
    "`--cap-add SYS_PTRACE`."
)


def describe_processes(trace: Trace, threads: Mapping[int, Sequence[Activity]]) -> list[Block]:
    if not trace.samples:
        return []
    rows = []
    for index, process in enumerate(trace.samples[-1].processes):
        history = [(s.seconds, p) for s in trace.samples for p in s.processes if p.pid == process.pid]
        name = "main" if index == 0 else "child" if process.worker is None else f"worker {process.worker}"
        private, first = process.memory.private, history[0][1].memory.private
        change = (
            ""
            if private is None or first is None
            else f"{'+' if private >= first else '−'}{format_size(abs(private - first))}"
        )
        counts = collections.Counter(threads.get(process.pid, ()))
        states = ", ".join(f"{count} {_STATES[state]}" for state, count in counts.most_common())
        rows.append((name, str(process.pid), format_size(private), change, _STATES[process.activity], states))
    table = Table(("process", "pid", "private", "change", "main thread", "all threads"), rows)
    return [table, *_describe_stack(trace)]


def _describe_stack(trace: Trace) -> list[Block]:
    if trace.waits is None:
        return []
    stacks = [(process.pid, process.threads[0].stack) for process in trace.waits.processes]
    for pid, stack in (pair for pair in stacks if any(frame.is_user_code for frame in pair[1])):
        return [Paragraph(f"Process {pid} was last seen here:"), Code(format_stack(stack))]
    return [] if any(stack for _, stack in stacks) else [Paragraph(_NO_STACKS)]
