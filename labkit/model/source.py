"""What a census found out about the statement that stores into a holder."""

from dataclasses import dataclass
from typing import ClassVar, Literal

Form = Literal["tensor", "array", "error", "plain", "dict", "list", "tuple", "other"]
# How the job's source may use a holder. "plain-read" is indexing, `len` and iteration.
HolderUse = Literal["backward", "changed", "reset", "raised", "not-plain-read", "source-changed"]


@dataclass(frozen=True, slots=True)
class Origin:
    """The line of an installed library that does the storing."""

    package: str
    version: str | None
    file: str
    line: int
    source: str


@dataclass(frozen=True, slots=True)
class Item:
    """The type of what a holder stores. "plain" is numbers, text, and containers of nothing else."""

    OMIT_DEFAULTS: ClassVar[bool] = True

    form: Form
    parts: tuple["Item", ...] = ()  # of a dict, list or tuple
    has_graph: bool = False
    is_slice: bool = False  # of a much larger storage
    is_shared: bool = False


@dataclass(frozen=True, slots=True)
class Span:
    """A piece of a file, exactly as it is there, inside whole lines that begin at `line`."""

    line: int
    before: str
    text: str
    after: str

    @property
    def first_line(self) -> int:
        """Where `text` begins."""
        return self.line + self.before.count("\n")

    @property
    def line_end(self) -> str:
        return "\r\n" if "\r\n" in self.before + self.after else "\n"


@dataclass(frozen=True, slots=True)
class Store:
    """All that is needed to rewrite the statement, and to know whether that is safe."""

    file: str | None  # from the folder where the job started; None for a cell, or a file outside it
    statement: Span
    first_import: Span | None = None  # at the top level of that file
    imports: tuple[str, ...] = ()  # the modules that it imports there under their own names
    item: Item | None = None  # None unless all the entries that were sampled are alike
    uses: tuple[HolderUse, ...] = ()
    cache_hits: int | None = None
