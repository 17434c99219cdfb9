"""Tensors pile up in a library's collector, which has a fix of its own."""

from labkit.diagnosis.leaks import Leak
from labkit.diagnosis.wording import leak_finding
from labkit.model.report import Finding
from labkit.model.trace import Trace
from labkit.model.units import format_size, plural

_ADVICE = {
    "metric": (
        "is a metric that keeps all that it is given",
        "Call `reset()` after each `compute()`; Lightning does so only if you log the metric object itself. "
        "If one epoch is already too much, use a bounded form, such as `thresholds=200` for a curve.",
        None,
    ),
    "predictions": (
        "collects the outputs for the whole evaluation set",
        "Reduce each batch before the Trainer keeps it, or pass `batch_eval_metrics=True`. "
        "`eval_accumulation_steps` only moves the pile from the device to the host.",
        "Trainer(..., preprocess_logits_for_metrics=lambda logits, labels: logits.argmax(-1))",
    ),
}


def explain(trace: Trace, leak: Leak) -> Finding | None:
    holding = leak.holding
    if holding.role not in _ADVICE or leak.is_graph:
        return None
    claim, fix, edit = _ADVICE[holding.role]
    if holding.role == "metric":
        edit = f"{holding.name}.reset()  # at the end of each epoch"
    return leak_finding(
        trace,
        leak,
        "accumulated-tensors",
        claim,
        evidence=f"It holds {plural(holding.tensor_count, 'tensor')}, {format_size(holding.total)} in all.",
        fix=fix,
        edit=edit,
        lesson="04_appended_gpu_tensors",
    )
