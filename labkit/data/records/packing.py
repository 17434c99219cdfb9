"""Pack files, or any records, into a store."""

import codecs
import contextlib
import glob
import itertools
import os
import sys
import warnings
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from labkit.data.records.chunk import CHUNK_BYTES, Chunk, Options
from labkit.data.records.files import plan
from labkit.data.records.pool import run_in_order, usable_cores
from labkit.data.records.sources import find_files
from labkit.data.records.values import serialize
from labkit.data.records.writer import check_target, write_store

if TYPE_CHECKING:
    from labkit.data.records.store import RecordStore

_WORTH_WORKERS = 1_000_000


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
        key: Where the records sit in each document, such as "data" or "response.items".
        encoding: Needed only for files that are not UTF-8, UTF-16 or UTF-32.
        compress: Compress each record on its own, which keeps random access.
        skip_bad: Leave bad records out, with a warning. The store's `skipped` counts them.
        workers: How many processes parse files. By default, one a core.
    """
    from labkit.data.records.store import RecordStore  # the command needs no torch

    _, skipped = write(source, os.fspath(out), Options(key, encoding, skip_bad), compress, workers, progress)
    if skipped.skipped:
        warnings.warn(describe_skipped(skipped), stacklevel=2)
    return RecordStore(out)


def write(
    source: Any, out: str, options: Options, compress: bool, workers: int | None, progress: bool
) -> tuple[int, Chunk]:
    _check(options, workers)
    check_target(out)
    paths, records = _paths_or_records(source)
    if paths is None:
        if options.key or options.encoding:
            raise ValueError("key= and encoding= are for files, and these are records. Leave them out.")
        chunks, total = _serialized(records, options), None
    else:
        files = [file for file in find_files(paths) if os.path.abspath(file) != os.path.abspath(out)]
        if not files:
            raise FileNotFoundError(
                "No file is left to pack. Name the JSON files, and another name for the store."
            )
        total = sum(map(os.path.getsize, files))
        chunks = run_in_order(
            plan(files, options), workers or (usable_cores() if total > _WORTH_WORKERS else 1)
        )
    is_seen = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    # A log gets a line now and then.
    pace: dict[str, Any] = {"delay": 1} if is_seen else {"delay": 5, "mininterval": 5}
    bar = tqdm(total=total, desc="Packing", unit="B", unit_scale=True, disable=not progress, **pace)
    with contextlib.closing(chunks), bar:
        return write_store(_counted(chunks, bar), out, compress)


def describe_skipped(skipped: Chunk) -> str:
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
    if isinstance(source, Mapping | bytes) or hasattr(source, "columns") or hasattr(source, "readline"):
        raise TypeError(
            f"Iterating over a {type(source).__name__} does not give records. Pass a path, or a list of "
            'records, such as [record] or frame.to_dict("records").'
        )
    items = iter(source)
    head = list(itertools.islice(items, 1))
    everything = itertools.chain(head, items)
    if head and isinstance(first := head[0], str | os.PathLike):
        # A mistyped path in a list must be an error, and not a store of one string.
        if isinstance(source, list | tuple) and all(isinstance(item, str | os.PathLike) for item in source):
            if not any(map(_names_files, source[:100])):
                raise FileNotFoundError(
                    f"There is no file or folder {str(first)[:200]!r}. "
                    "If these strings are records, pass iter(strings)."
                )
            return list(source), ()
        if not isinstance(first, str) or os.path.isfile(first):
            return list(everything), ()
    return None, everything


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
