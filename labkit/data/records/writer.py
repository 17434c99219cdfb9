"""Stream records into a store."""

import base64
import itertools
import json
import os
import zlib
from array import array
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import pyarrow
import zstandard

from labkit.data.records import layout
from labkit.data.records.chunk import Chunk
from labkit.data.records.draft import draft_of
from labkit.data.records.structure import HOW_TO_PACK_ROWS

_BATCH_BYTES = 8_000_000
_OVERHEAD_PER_RECORD = 48  # what Python adds to each record in a list of bytes objects
_DICTIONARY_BYTES = 110_000


def check_target(path: str) -> None:
    """Fail before any work is done. A file that is not a store must never be replaced."""
    if os.path.isdir(path):
        raise IsADirectoryError(f"{path} is a folder. Give the store a file name, such as corpus.arrow.")
    if not os.path.isdir(os.path.dirname(os.path.realpath(path))):
        raise FileNotFoundError(f"Cannot write {path}: there is no such folder. Create it first.")
    if os.path.exists(path) and not (os.path.isfile(path) and _is_store_or_empty(path)):
        raise FileExistsError(f"{path} exists and is not a record store. Remove it, or choose another name.")


def write_store(chunks: Iterable[Chunk], path: str, compress: bool) -> tuple[int, Chunk]:
    """Returns how many records were written, and a Chunk that describes the skipped ones."""
    skipped = Chunk()
    try:
        with draft_of(path) as file:
            count = _write(_batches(chunks, skipped), file, compress, skipped)
            if not count:
                _check_may_be_empty(path, skipped)
            return count, skipped
    except OSError as error:
        if error.errno is None or (error.filename and not str(error.filename).endswith(".part")):
            raise
        advice = "An existing store was not changed. Make room, or choose another place."
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror}. {advice}") from None


def _check_may_be_empty(path: str, skipped: Chunk) -> None:
    if skipped.skipped:
        raise ValueError(
            f"Every record is bad, so {path} was not written. "
            f"The first problem: {skipped.problems[0]}. {HOW_TO_PACK_ROWS}"
        )
    if os.path.exists(path) and os.path.getsize(path):
        raise ValueError(
            f"The source has no records, so the store {path} was not replaced. "
            "Check the source. If you want an empty store, delete the old one first."
        )


def _is_store_or_empty(path: str) -> bool:
    with open(path, "rb") as file:
        head = file.read(4 * _DICTIONARY_BYTES)
    return not head or (head.startswith(layout.MAGIC) and layout.FORMAT_KEY in head)


def _batches(chunks: Iterable[Chunk], skipped: Chunk) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for chunk in chunks:
        skipped.extend(Chunk([], chunk.skipped, chunk.problems))
        # Batches ignore the chunks' boundaries, so that the file is the same with any number of workers.
        for record in chunk.records:
            batch.append(record)
            size += len(record) + _OVERHEAD_PER_RECORD
            if size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def _write(batches: Iterator[list[bytes]], file: BinaryIO, compress: bool, skipped: Chunk) -> int:
    first = next(batches, [])
    metadata = {layout.FORMAT_KEY: str(layout.FORMAT).encode()}
    compressor = None
    if compress:
        dictionary = _train_dictionary(first)
        compressor = zstandard.ZstdCompressor(dict_data=dictionary, write_dict_id=False)
        metadata[layout.COMPRESSION_KEY] = b"zstd"
        metadata[layout.DICTIONARY_KEY] = base64.b64encode(dictionary.as_bytes() if dictionary else b"")
    kind = pyarrow.large_binary() if compress else pyarrow.large_string()
    schema = pyarrow.schema([pyarrow.field(layout.COLUMN, kind, nullable=False)], metadata)
    lengths, fingerprint = [], 0
    # Not a `with`: closing writes the footer, and only a complete store may have one.
    writer = pyarrow.ipc.new_file(file, schema)
    for records in itertools.chain([first] if first else [], batches):
        lengths.append(len(records))
        batch = _as_batch(list(map(compressor.compress, records)) if compressor else records, schema)
        writer.write_batch(batch)
        for buffer in batch.column(0).buffers()[1:]:
            fingerprint = zlib.crc32(buffer, fingerprint)
    manifest = json.dumps({"lengths": lengths, "skipped": skipped.skipped, "fingerprint": fingerprint})
    writer.write_batch(_as_batch([], schema), custom_metadata={layout.MANIFEST_KEY: manifest})
    writer.close()
    return sum(lengths)


def _train_dictionary(samples: list[bytes]) -> zstandard.ZstdCompressionDict | None:
    try:
        size = min(_DICTIONARY_BYTES, sum(map(len, samples)) // 20)
        return zstandard.train_dictionary(size, list(samples), k=200, d=8)
    except zstandard.ZstdError:  # too few records to learn from
        return None


def _as_batch(records: list[bytes], schema: pyarrow.Schema) -> pyarrow.RecordBatch:
    offsets = array("q", itertools.accumulate(map(len, records), initial=0))
    buffers = [None, pyarrow.py_buffer(offsets), pyarrow.py_buffer(b"".join(records))]
    column = pyarrow.Array.from_buffers(schema.field(0).type, len(records), buffers)
    return pyarrow.RecordBatch.from_arrays([column], schema=schema)
