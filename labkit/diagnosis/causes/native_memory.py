"""Memory grows, and no Python object holds it."""

import dataclasses

from labkit.diagnosis import policy
from labkit.diagnosis.account import Account
from labkit.diagnosis.fault import Fault, Wording
from labkit.diagnosis.ledger import Ledger
from labkit.model.frame import Frame

_UNKNOWN = Wording(
    "{grows}, and labkit cannot tell what holds the memory.",
    "The process grew by {growth:size} that no Python variable holds. That is {share:.0%} of its growth.",
    "If input shapes vary, pad or bucket them, or set `ONEDNN_PRIMITIVE_CACHE_CAPACITY=0`, because kernels "
    "are cached for each shape. If `MALLOC_MMAP_THRESHOLD_=65536` stops the growth, the heap is "
    "fragmenting. Otherwise a C extension may be leaking. Find it with `memray run --native`.",
    doubt="labkit cannot tell here whether it is a native leak, a library's cache or fragmentation.",
)
_LEAK = dataclasses.replace(
    _UNKNOWN,
    title="{grows}: native code allocates memory and does not free it.",
    fix="Look for a call that frees or closes what this line makes. If input shapes vary, pad or bucket "
    "them: kernels are cached for each shape. `memray run --native` shows the C function.",
    doubt="It may be a library's cache with a limit that this run did not reach.",
)
_FRAGMENTATION = dataclasses.replace(
    _UNKNOWN,
    title="{grows}: the heap is fragmenting.",
    evidence=_UNKNOWN.evidence + " Most of it is free, in gaps that malloc cannot reuse or give back.",
    fix=(
        "If you keep a small tensor from each step, write the values into one tensor that you allocate "
        "before the loop. If input shapes vary, pad or bucket them, or set "
        "`ONEDNN_PRIMITIVE_CACHE_CAPACITY=0`. `MALLOC_MMAP_THRESHOLD_=65536` makes malloc give large blocks "
        "back, at some cost in speed."
    ),
    doubt="Fragmentation can level off later.",
)
_ON_DEVICE = dataclasses.replace(
    _UNKNOWN,
    evidence="Tensors on the device grew by {growth:size}, and no Python variable refers to them.",
    fix="Check what can keep tensors in C++: an extension, CUDA graphs that are recorded for each new shape, "
    "or collectives that nobody waits for. On CUDA, `torch.cuda.memory._record_memory_history()` and "
    "`_dump_snapshot()` show where each tensor was made. `empty_cache()` frees none of them.",
    doubt="It may be a library's cache with a limit that this run did not reach.",
)
_SAMPLED = (
    " labkit found the line by sampling. On a busy machine, it may name a slower line of the same loop by "
    "mistake."
)


def explain(account: Account, ledger: Ledger) -> Fault | None:
    if (account.owner, account.resource) != ("unattributed", "memory") or account.is_worker:
        return None
    first, last = account.censuses[0], account.censuses[-1]
    wording = _ON_DEVICE if account.device else _UNKNOWN
    if first.heap_gaps is not None and last.heap_gaps is not None and not account.device:
        in_use = last.allocated - first.allocated - (last.held - first.held)
        is_gaps = in_use < account.growth / 2 <= last.heap_gaps - first.heap_gaps
        wording = _FRAGMENTATION if is_gaps else _LEAK
    # Any leak also leaves gaps in the heap, often several times its own size.
    if account.trend.rises < policy.STEADY_RISES or (wording is not _LEAK and ledger.leaks_beside(account)):
        return None
    share = account.growth / max(last.resident + last.device - first.resident - first.device, account.growth)
    place = _line(account, ledger)
    wording = dataclasses.replace(wording, doubt=wording.doubt + _SAMPLED) if place else wording
    return Fault(wording, facts={"share": share}, place=place)


def _line(account: Account, ledger: Ledger) -> Frame | None:
    """Growth counts for the lines seen before and after it, so a slow line also gets its neighbour's."""
    lines = [line for line in ledger.trace.growth_lines if line.pid == account.pid]
    likely = [line for line in lines if line.bytes >= policy.MOST * max(other.bytes for other in lines)]
    return min(likely, key=lambda line: line.sightings).frame if likely else None
