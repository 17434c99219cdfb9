"""Small views keep large storages."""

from labkit.diagnosis import edits
from labkit.diagnosis.leaks import Leak
from labkit.diagnosis.wording import leak_finding
from labkit.model.report import Finding
from labkit.model.trace import Trace
from labkit.model.units import format_size, plural


def explain(trace: Trace, leak: Leak) -> Finding | None:
    if not leak.is_pinned:
        return None
    holding = leak.holding
    method = "copy" if holding.array_count > holding.tensor_count / 2 else "clone"
    is_stored_bare = holding.object_count <= 2 * holding.tensor_count
    return leak_finding(
        trace,
        leak,
        "pinned-storage",
        "keeps slices, and each keeps the whole tensor that it was cut from",
        evidence=(
            f"{plural(holding.tensor_count, 'view')} of {format_size(holding.tensors)} in all "
            f"keep {format_size(holding.tensors + holding.pinned)} of storage."
        ),
        fix=f"Store a copy of the slice, with `.{method}()`. Neither `.detach()` nor `.numpy()` copies.",
        edit=edits.call_on_stored(leak.place.source, method) if leak.place and is_stored_bare else None,
        lesson="04_appended_gpu_tensors",
    )
