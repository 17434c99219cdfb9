"""Other Python objects pile up."""

from labkit.diagnosis.causes.accumulated_tensors import BOUNDED_CACHE
from labkit.diagnosis.leaks import Leak
from labkit.diagnosis.wording import leak_finding
from labkit.model.report import Finding
from labkit.model.trace import Trace
from labkit.model.units import format_size, plural


def explain(trace: Trace, leak: Leak) -> Finding:
    holding = leak.holding
    entries = f"{holding.length:,} entries, made of " if holding.length else ""
    fix, edit = "Drop entries once they are used, keep a running total, or write them to a file.", None
    is_loading = not trace.steps and trace.ran_out and not holding.in_library
    if holding.role == "cache":
        fix, edit = "Bound the cache.", BOUNDED_CACHE
    elif holding.name.startswith("matplotlib._pylab_helpers"):
        fix, edit = "pyplot keeps every figure until it is closed. Close each after use.", "plt.close(fig)"
    elif is_loading:
        fix = "If this is the data, leave it on disk: use `labkit pack` and `labkit.RecordStore`."
    elif holding.in_library:
        fix = "A library keeps these. Look for the call that closes, clears or resets what this line makes."
    objects = plural(holding.object_count, "object")
    return leak_finding(
        trace,
        leak,
        "accumulated-objects",
        "keeps more and more objects",
        evidence=f"It holds {entries}{objects}, {format_size(holding.total)} in all.",
        fix=fix,
        edit=edit,
        lesson="05_corpus_larger_than_ram" if is_loading else "07_diagnose_your_own",
    )
