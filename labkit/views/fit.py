"""The result of `labkit.fit` in words."""

from labkit.model.fit import Fit
from labkit.model.units import format_size
from labkit.views.anatomy import DURING
from labkit.views.document import Block, Paragraph


def describe_fit(fit: Fit) -> list[Block]:
    size, peak, limit = f"{fit.largest.size:,}", format_size(fit.largest.peak), format_size(fit.limit)
    if fit.is_measured:
        headline = f"Measured: `{fit.name}` = {size} fits in {limit}."
        detail = f"Its peak is {peak}, {DURING[fit.phase]}."
    else:
        headline = f"Forecast: the largest `{fit.name}` that fits in {limit} is {size}."
        detail = (
            f"Its peak is forecast at {peak}, {DURING[fit.phase]}. That leaves a margin of {fit.margin:.0%}. "
            "This size was not run."
        )
    points = ", ".join(f"{point.size:,} ({format_size(point.peak)})" for point in fit.measured)
    kernels = (
        "A GPU's compute kernels can save different tensors than the CPU's. For a GPU, measure on that GPU."
        if fit.device == "cpu"
        else "The CPU and each GPU have their own kernels, so this is true only for this kind of device."
    )
    scope = (
        "Only tensors are counted. Leave room for Python and PyTorch themselves, a CUDA context, "
        "and the gaps between allocations."
    )
    texts = detail, f"Measured on {fit.device}, at sizes {points}.", f"{scope} {kernels}", *fit.notes
    return [Paragraph(headline, strong=True), *map(Paragraph, texts)]
