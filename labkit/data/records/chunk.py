"""A run of records on its way to the store, and what was wrong with those that are not in it."""

from dataclasses import dataclass, field

CHUNK_BYTES = 2_000_000
MOST_PROBLEMS = 10


@dataclass(frozen=True)
class Options:
    key: str | None = None
    encoding: str | None = None
    skip_bad: bool = False


@dataclass
class Chunk:
    records: list[bytes] = field(default_factory=list)
    skipped: int = 0
    problems: list[str] = field(default_factory=list)
    source_bytes: int = 0  # for the progress bar

    def reject(self, place: str, reason: str, options: Options, rest_too: bool = False) -> None:
        if not options.skip_bad:
            what = "the rest of this file" if rest_too else "bad records"
            raise ValueError(
                f"{place}: {reason}. Repair it, or pass --skip-bad (skip_bad=True) to leave {what} out."
            )
        self.skipped += 1
        if len(self.problems) < MOST_PROBLEMS:
            self.problems.append(f"{place}: {reason}" + (" (with the rest of the file)" if rest_too else ""))

    def reject_encoding(self, place: str, options: Options) -> None:
        # Skipping would silently drop every record that is not plain ASCII.
        if options.encoding is None:
            raise ValueError(
                f"{place}: this is not UTF-8, and its encoding cannot be told for sure. "
                "Name it with --encoding (encoding=), such as gbk, cp1252 or latin-1."
            )
        self.reject(place, f"this is not {options.encoding} text; check --encoding", options)

    def extend(self, other: "Chunk") -> None:
        self.records += other.records
        self.skipped += other.skipped
        self.problems = [*self.problems, *other.problems][:MOST_PROBLEMS]
        self.source_bytes += other.source_bytes
