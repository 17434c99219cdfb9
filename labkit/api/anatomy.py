"""Where one step's tensor memory goes."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from labkit.model.anatomy import USES, Anatomy
from labkit.model.errors import LabkitError
from labkit.probe.anatomy import Tracer
from labkit.views.anatomy import describe_anatomy
from labkit.views.document import to_text
from labkit.views.notebook import in_notebook, show_blocks, show_png

if TYPE_CHECKING:
    import pandas


class StepAnatomy:
    """What `anatomy` measured. The attribute `details` has every measurement. No tensor is kept alive."""

    def __init__(self, details: Anatomy) -> None:
        self.details = details

    @property
    def peak(self) -> int:
        """The most bytes that tensors took at one time."""
        return self.details.peak

    @property
    def at_peak(self) -> dict[str, int]:
        """The bytes at the peak for each use, such as "activations"."""
        return dict(zip(USES, self.details.peak_moment.sizes, strict=True))

    @property
    def phase(self) -> str:
        """When the peak comes: "forward", "backward", "optimizer" or "other"."""
        return self.details.peak_moment.phase

    def to_frame(self) -> "pandas.DataFrame":
        """One row per point of the timeline: its phase, the bytes for each use, and their total."""
        import pandas

        rows = [(item.position, item.phase, *item.sizes, item.total) for item in self.details.timeline]
        return pandas.DataFrame(rows, columns=["position", "phase", *USES, "total"])

    def __repr__(self) -> str:
        return to_text(describe_anatomy(self.details, with_chart=True))

    def _ipython_display_(self) -> None:
        if in_notebook() and self.peak:
            from labkit.views.anatomy_plot import anatomy_png

            show_png(anatomy_png(self.details), "<Plot of the step's tensor memory>")
        show_blocks(describe_anatomy(self.details, with_chart=not in_notebook()))


def anatomy(step: Callable[[], object]) -> StepAnatomy:
    """Call `step()` once, in this process, and show what uses its tensor memory. Errors are not caught.

    The peak includes what existed before, such as parameters and the batch, and the scratch space inside
    operations. An optimizer creates its state in its first step, so call `step()` once yourself first.
    """
    if not callable(step):
        raise LabkitError(
            f"Expected a function, not {type(step).__name__}. Pass `step` itself, not `step()`; "
            "for arguments, use `lambda: step(batch)`."
        )
    import torch  # noqa: F401  # the step may be the first to import it

    tracer = Tracer()
    tracer.start()
    try:
        step()
        return StepAnatomy(tracer.stop())
    finally:
        tracer.cancel()
