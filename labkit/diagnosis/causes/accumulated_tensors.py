"""Tensors or arrays pile up."""

from labkit.diagnosis import edits
from labkit.diagnosis.leaks import Leak
from labkit.diagnosis.wording import leak_finding
from labkit.model.report import Finding
from labkit.model.trace import Trace
from labkit.model.units import format_size, plural

BOUNDED_CACHE = "@functools.lru_cache(maxsize=16)"
_AFRESH = "itertools.chain.from_iterable(itertools.repeat(loader))  # in place of itertools.cycle(loader)"


def explain(trace: Trace, leak: Leak) -> Finding | None:
    gained, holding = leak.gained, leak.holding
    is_mostly_wrappers = holding.object_count <= 2 * holding.tensor_count + 2
    is_incidental = holding.object_count > 100 * holding.tensor_count  # such as a figure's pixels
    if is_incidental or (gained.objects > 0.3 * gained.total and not is_mostly_wrappers):
        return None
    noun = "array" if holding.array_count > holding.tensor_count / 2 else "tensor"
    size = holding.total if is_mostly_wrappers else holding.tensors + holding.pinned
    fix, edit = _remedy(leak, is_mostly_wrappers)
    return leak_finding(
        trace,
        leak,
        "accumulated-tensors",
        "is rebuilt larger and larger" if leak.is_one_buffer else f"keeps every {noun} that it is given",
        evidence=f"It holds {plural(holding.tensor_count, noun)}, {format_size(size)} in all.",
        fix=fix,
        edit=edit,
        lesson="04_appended_gpu_tensors",
    )


def _remedy(leak: Leak, is_stored_bare: bool) -> tuple[str, str | None]:
    holding, source = leak.holding, leak.place.source if leak.place else None
    name = edits.assigned_name(source) or holding.name
    if holding.capacity:
        return f"Lower its capacity: {holding.capacity:,} entries will not fit.", None
    if holding.role == "cache":
        return (
            "Bound the cache. A tensor argument is looked up by identity, so a new one never hits.",
            BOUNDED_CACHE,
        )
    if holding.kind == "cycle":
        return "`itertools.cycle` keeps every item to replay it. Iterate afresh on each pass.", _AFRESH
    if holding.kind == "deque":
        return "Give it a `maxlen` where it is created.", f"{name} = collections.deque(maxlen=capacity)"
    if is_stored_bare and holding.tensors <= 8 * holding.tensor_count:
        return "Store plain numbers.", edits.call_on_stored(source, "item")
    advice = "Store only what you need later, such as the metric or the argmax, or drop old entries."
    if holding.on_device > holding.total / 2:
        moved = edits.call_on_stored(source, "cpu") if is_stored_bare else None
        return f"{advice} Move what must stay off the device.", moved
    if is_stored_bare and holding.kind == "list":
        spool = f'{name} = labkit.TensorSpool("results.spool")  # where the list is created'
        return f"{advice} If you need it all, keep it on disk.", spool
    return advice, None
