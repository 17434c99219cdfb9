"""Where the tensor memory of a step goes."""

from dataclasses import dataclass
from typing import Literal, get_args

from .frame import Frame

# "inputs" is the batch, and whatever else existed before the step and has none of the other uses.
Use = Literal["parameters", "optimizer state", "gradients", "inputs", "activations", "temporary"]
Phase = Literal["forward", "backward", "optimizer", "other"]
USES: tuple[Use, ...] = get_args(Use)


@dataclass(frozen=True, slots=True)
class Moment:
    """One point of the timeline. It lasts until the next one."""

    position: int  # how many sizeable allocations and frees came before it
    phase: Phase
    sizes: tuple[int, ...]  # bytes for each of USES

    @property
    def total(self) -> int:
        return sum(self.sizes)


@dataclass(frozen=True, slots=True)
class Share:
    """What one module holds at the peak, or what one line has allocated."""

    sizes: tuple[int, ...]  # bytes for each of USES
    module: str = ""
    module_class: str = ""
    line: Frame | None = None
    count: int = 1  # of modules that are alike, such as repeated layers; `sizes` is their sum

    @property
    def total(self) -> int:
        return sum(self.sizes)


@dataclass(frozen=True, slots=True)
class Anatomy:
    """The tensor memory on one device, through one step or several."""

    device: str
    timeline: tuple[Moment, ...]  # never empty
    peak_operation: str = ""  # what was running at the peak
    peak_module: str = ""
    peak_line: Frame | None = None
    modules: tuple[Share, ...] = ()  # the largest first
    lines: tuple[Share, ...] = ()
    unused: int = 0  # bytes of CPU tensors that the step has nothing to do with; not part of the peak
    notes: tuple[str, ...] = ()

    @property
    def peak_moment(self) -> Moment:
        return max(self.timeline, key=lambda moment: moment.total)

    @property
    def peak(self) -> int:
        return self.peak_moment.total
