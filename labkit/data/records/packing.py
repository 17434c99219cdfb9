"""Pack JSON files, or records from Python, into a store."""

import codecs
import contextlib
import glob
import itertools
import os
import sys
import warnings
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from labkit.data._tables import is_table
from labkit.data.records.chunk import CHUNK_BYTES, Chunk, Options
from labkit.data.records.files import plan
from labkit.data.records.pool import run_in_order, usable_cores
from labkit.data.records.sources import JSON_NAME, describe_unread, find_files
from labkit.data.records.values import serialize
from labkit.data.records.writer import check_target, write_store

if TYPE_CHECKING:
    from labkit.data.records.store import RecordStore

_MIN_BYTES_FOR_WORKERS = 1_000_000


@dataclass(frozen=True)
class Packed:
    path: str
    count: int
    skipped: int
    warnings: list[str]  # about unread files, skipped records or an empty store


def pack(
    source: str | os.PathLike[str] | Iterable[Any],
    out: str | os.PathLike[str],
    *,
    key: str | None = None,
    encoding: str | None = None,
    compress: bool = False,
    skip_bad: bool = False,
    workers: int | None = None,
    progress: bool = True,
) -> "RecordStore":
    """Stream JSON files, or any iterable of JSON records, into the store `out`, and open it.

    Args:
        source: A file, folder or glob; several of them; or the records themselves.
        key: The key of the array of records in each document, such as "data" or "response.items".
        encoding: Needed only for files that are not UTF-8, UTF-16 or UTF-32.
        compress: Compress each record separately, so that random access still works.
        skip_bad: Leave bad records out, with a warning. The store's `skipped` counts them.
        workers: How many processes parse files. By default, one per core.
    """
    from labkit.data.records.store import RecordStore  # the command needs no torch

    packed = write(source, os.fspath(out), Options(key, encoding, skip_bad), compress, workers, progress)
    for warning in packed.warnings:
        warnings.warn(warning, stacklevel=2)
    return RecordStore(packed.path)


def write(
    source: Any, out: str, options: Options, compress: bool, workers: int | None, progress: bool
) -> Packed:
    out = os.path.expanduser(out)
    _check(options, workers)
    check_target(out)
    paths, records = _paths_or_records(source)
    unread: list[str] = []
    if paths is None:
        if options.key or options.encoding:
            raise ValueError("key= and encoding= are for files, and these are records. Leave them out.")
        chunks, total = _serialized(records, options), None
    else:
        files, unread = find_files(paths, out)
        total = sum(map(os.path.getsize, files))
        chunks = run_in_order(
            plan(files, options), workers or (usable_cores() if total > _MIN_BYTES_FOR_WORKERS else 1)
        )
    is_interactive = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    # A log file gets only one line every few seconds.
    pace: dict[str, Any] = {"delay": 1} if is_interactive else {"delay": 5, "mininterval": 5}
    bar = tqdm(total=total, desc="Packing", unit="B", unit_scale=True, disable=not progress, **pace)
    with contextlib.closing(chunks), bar:
        count, skipped = write_store(_counted(chunks, bar), out, compress)
    messages = [describe_unread(unread)] if unread else []
    if not count:
        messages.append(f"The source has no records, so the store {out} is empty.")
    if skipped.skipped:
        messages.append(_describe_skipped(skipped))
    return Packed(out, count, skipped.skipped, messages)


def _describe_skipped(skipped: Chunk) -> str:
    more = skipped.skipped - len(skipped.problems)
    lines = [
        f"Skipped {skipped.skipped:,} bad {'record' if skipped.skipped == 1 else 'records'}:",
        *skipped.problems,
    ]
    return "\n  ".join([*lines, f"and {more:,} more"] if more else lines)


def _check(options: Options, workers: int | None) -> None:
    if workers is not None and not (isinstance(workers, int) and workers >= 1):
        raise ValueError(f"workers must be 1 or more, not {workers!r}.")
    try:
        "".encode(codecs.lookup(options.encoding or "utf-8").name)
    except LookupError:
        raise ValueError(f"There is no encoding {options.encoding!r}. Try gbk, cp1252 or latin-1.") from None


def _paths_or_records(source: Any) -> tuple[list[Any] | None, Iterable[Any]]:
    if isinstance(source, str | os.PathLike):
        return [source], ()
    if isinstance(source, Mapping | bytes) or is_table(source) or hasattr(source, "readline"):
        raise TypeError(
            f"Iterating over a {type(source).__name__} does not give records. Pass a path, or a list of "
            'records, such as [record] or dataframe.to_dict("records").'
        )
    if isinstance(source, Collection) and all(isinstance(item, str | os.PathLike) for item in source):
        if any(map(_names_files, itertools.islice(source, 100))):
            return list(source), ()
        # A mistyped path in a list must be an error, and not a store of one string.
        if isinstance(source, list | tuple) and source:
            raise FileNotFoundError(
                f"There is no file or folder {str(source[0])[:200]!r}. "
                "If these strings are records, pass iter(strings)."
            )
    items = iter(source)
    head = list(itertools.islice(items, 1))
    if head and isinstance(head[0], os.PathLike):
        return [*head, *items], ()
    if head and isinstance(head[0], str) and JSON_NAME.search(head[0]) and os.path.isfile(head[0]):
        warnings.warn(
            f"The string {head[0]!r} is packed as a record, because it comes from an iterator. "
            "To pack the contents of the files, pass list(paths).",
            stacklevel=4,
        )
    return None, itertools.chain(head, items)


def _names_files(source: Any) -> bool:
    path = os.path.expanduser(source)
    return "\0" not in path and (
        os.path.exists(path) or next(glob.iglob(path, recursive=True), None) is not None
    )


def _serialized(records: Iterable[Any], options: Options) -> Generator[Chunk, None, None]:
    chunk = Chunk()
    for index, record in enumerate(records):
        try:
            chunk.records.append(serialize(record))
            chunk.source_bytes += len(chunk.records[-1])
        except (TypeError, ValueError) as error:
            chunk.reject(f"Record {index}", str(error), options)
        if chunk.source_bytes >= CHUNK_BYTES // 4:
            yield chunk
            chunk = Chunk()
    yield chunk


def _counted(chunks: Iterable[Chunk], bar: "tqdm[Any]") -> Iterator[Chunk]:
    for chunk in chunks:
        bar.update(chunk.source_bytes)
        yield chunk
