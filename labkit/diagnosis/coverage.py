"""What a run's diagnosis checked, and what it could not check."""

from labkit.diagnosis import policy
from labkit.model.trace import MAY_HAVE_HUNG, Trace
from labkit.model.units import format_duration, format_size, plural

_WHY_NO_PROBE = (
    "labkit loads itself through `PYTHONPATH`, so a script that sets this variable must add to it, not "
    "replace it; also, Python must be 3.10 or later and run without `-E`, `-I` or `-S`"
)


def is_measured(trace: Trace) -> bool:
    return bool(trace.samples) and (trace.watched_from_outside or bool(trace.censuses)) and not trace.unprobed


def checked(trace: Trace) -> tuple[str, ...]:
    parts = [f"host memory ({plural(len(trace.samples), 'sample')})"] if trace.samples else []
    parts += dict.fromkeys(device.name for sample in trace.samples for device in sample.devices)
    if trace.censuses:
        parts += [f"variables ({plural(len(trace.censuses), 'look')})", "waits"]
    return tuple(parts)


def not_checked(trace: Trace, unjudged_in_workers: float, is_peak_explained: bool) -> tuple[str, ...]:
    if not trace.samples:
        return ("anything, since no sample was taken",)
    if trace.watched_from_outside:
        has_stacks = trace.waits is not None and any(one.has_all_stacks for one in trace.waits.processes)
        hangs = "endless loops" if has_stacks else "hangs"
        return (f"variables, devices and {hangs}, which cannot be seen from outside",)
    parts = list(dict.fromkeys(text for census in trace.censuses for text in census.unweighed))
    unjudged = trace.growth if len(trace.censuses) <= policy.LEAST_RISES else unjudged_in_workers
    if trace.unprobed:
        parts.append(f"the inside of {plural(trace.unprobed, 'Python program')} ({_WHY_NO_PROBE})")
    elif not trace.censuses and trace.outcome != "running":
        has_reason = trace.notes or trace.last_place
        parts.append(
            "variables, since labkit could not look at them" + ("" if has_reason else f" ({_WHY_NO_PROBE})")
        )
    elif unjudged >= policy.large(trace) and not is_peak_explained:
        parts.append(
            f"growth of {format_size(unjudged)}, since labkit took too few looks at the variables to judge it"
        )
    if trace.had_workers and not any(sample.workers for sample in trace.samples):
        parts.append("the workers' memory, since no sample was taken while they ran")
    if trace.outcome in MAY_HAVE_HUNG and (idle := _seconds_since_last_step(trace)) >= policy.IDLE_SECONDS:
        parts.append(f"a hang of the main process, which made no step in the last {format_duration(idle)}")
    return tuple(parts)


def _seconds_since_last_step(trace: Trace) -> float:
    last = trace.samples[-1]
    return last.seconds - next(sample.seconds for sample in trace.samples if sample.counts == last.counts)
