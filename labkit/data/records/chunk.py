"""Consecutive records that are ready for the store, and the problems of those that were left out."""

from dataclasses import dataclass, field

CHUNK_BYTES = 2_000_000
MAX_PROBLEMS = 10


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

    def reject(self, place: str, reason: str, options: Options, rest_of_file: bool = False) -> None:
        if not options.skip_bad:
            what = "the rest of this file" if rest_of_file else "bad records"
            raise ValueError(
                f"{place}: {reason}. Repair it, or pass --skip-bad (skip_bad=True) to leave out {what}."
            )
        self.skipped += 1
        if len(self.problems) < MAX_PROBLEMS:
            self.problems.append(
                f"{place}: {reason}" + (" (the rest of the file was left out too)" if rest_of_file else "")
            )

    def reject_encoding(self, place: str, options: Options) -> None:
        # Skipping would silently drop every record that is not plain ASCII.
        if options.encoding is None:
            raise ValueError(
                f"{place}: this is not valid Unicode text. "
                "Name the file's encoding with --encoding (encoding=), such as gbk, cp1252 or latin-1."
            )
        self.reject(place, f"this is not {options.encoding} text; check --encoding", options)

    def extend(self, other: "Chunk") -> None:
        self.records += other.records
        self.skipped += other.skipped
        self.problems = [*self.problems, *other.problems][:MAX_PROBLEMS]
        self.source_bytes += other.source_bytes
