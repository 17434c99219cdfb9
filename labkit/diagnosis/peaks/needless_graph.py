"""Autograd records work that no backward() follows, or that trains nothing."""

from labkit.diagnosis.peaks.shortage import Explanation, Shortage
from labkit.model.units import format_size


def explain(shortage: Shortage) -> Explanation | None:
    return _without_backward(shortage) or _for_untrained_model(shortage)


def _without_backward(shortage: Shortage) -> Explanation | None:
    snapshot, size = shortage.snapshot, shortage.snapshot.recorded
    # What variables hold stays under no_grad().
    saves = min(shortage.uses.activations, size)
    if shortage.phase != "evaluation" or not shortage.matters(saves):
        return None
    call = snapshot.model_call or shortage.current
    place = call.place if call else None
    has_own_function = place and place.function not in ("", "<module>") and snapshot.backward == "never"
    reason = (
        "No `backward()` uses the result, so the graph is not needed."
        if snapshot.backward == "never"
        else "The model is in eval mode."
    )
    return Explanation(
        f"autograd is on, and has recorded {format_size(size)} for a `backward()` that is never called.",
        f"{reason} `model.eval()` does not turn autograd off.",
        "Run this code under `torch.no_grad()`."
        + (
            f" If `{place.function}` never trains, put `@torch.no_grad()` above it."
            if place and has_own_function
            else ""
        ),
        size,
        saves,
        (call.target if call else "") or (snapshot.model.name if snapshot.model else ""),
        place,
        edit=f"with torch.no_grad():\n    {place.source}"
        if place and call and call.target and has_own_function
        else None,
        doubt="" if snapshot.backward == "never" else "If you do need gradients here, use a smaller batch.",
    )


def _for_untrained_model(shortage: Shortage) -> Explanation | None:
    part = shortage.snapshot.untrained
    if not (part and shortage.matters(part.bytes)):
        return None
    return Explanation(
        f"autograd has recorded {format_size(part.bytes)} for parameters of `{part.name}` "
        "that no optimizer updates.",
        "They still have `requires_grad=True`, so autograd keeps everything that it needs for their "
        "gradients.",
        "Call `requires_grad_(False)` on the part that you do not train, or run it under `torch.no_grad()`.",
        part.bytes,
        part.bytes,
        part.name,
        part.place,
        doubt="The saving is smaller if gradients must pass through it to a part that you do train.",
    )
