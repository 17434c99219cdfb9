"""A kept tensor keeps its autograd graph."""

import ast

from labkit.diagnosis import edits
from labkit.diagnosis.leaks import Leak
from labkit.diagnosis.wording import leak_finding
from labkit.model.report import Finding
from labkit.model.trace import Trace
from labkit.model.units import format_size, plural

_NODES_DOMINATE = 2000  # bytes a node


def explain(trace: Trace, leak: Leak) -> Finding | None:
    if not leak.is_graph:
        return None
    holding = leak.holding
    what = "saved activations"
    if holding.graph < _NODES_DOMINATE * holding.graph_nodes:
        what = f"graph: {plural(holding.graph_nodes, 'node')}, which `backward()` does not free"
    tensors = f"{plural(holding.tensor_count, 'tensor')} ({format_size(holding.tensors)})"
    hold = "holds" if holding.tensor_count == 1 else "hold"
    fix = "Keep the value without its history: `.item()` for a number, `.detach()` for a tensor."
    if leak.evaluating:
        fix += " The model is in eval mode, so better still, run the loop under `torch.no_grad()`."
    return leak_finding(
        trace,
        leak,
        "retained-graph",
        "keeps autograd graphs alive",
        evidence=f"{tensors} {hold} {format_size(holding.graph)} of {what}.",
        fix=fix,
        edit=_edit(leak),
        lesson="03_graph_retained_features",
    )


def _edit(leak: Leak) -> str | None:
    holding, source = leak.holding, leak.place.source if leak.place else None
    is_number = holding.tensors <= 8 * holding.tensor_count
    if isinstance(edits.parse(source), ast.Assign) and holding.length is None and not is_number:
        # Recurrent state needs its graph within a step, so the cut goes between steps.
        name = edits.assigned_name(source) or holding.name
        return f"{name} = {name}.detach()  # once a step, after backward() if there is one"
    if holding.object_count > 2 * holding.tensor_count + 2:
        return None  # the tensor is somewhere inside what is stored
    is_assigned = isinstance(edits.parse(source), ast.Assign)
    return edits.call_on_stored(source, "item" if is_number and not is_assigned else "detach")
