"""Map a store's file into memory, and give each batch as offsets and bytes."""

import base64
import itertools
import json
import mmap
import os

import pyarrow

from labkit.data.records import layout

Batch = tuple[int, memoryview, memoryview]  # its first record's index, offsets, bytes


class MappedStore:
    def __init__(self, path: str) -> None:
        self._path = path
        with open(path, "rb") as file:
            if file.read(len(layout.MAGIC)) != layout.MAGIC:
                raise ValueError(f"{path} is not a record store. Make one from it with `labkit pack`.")
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if self._map[-len(layout.MAGIC) :] != layout.MAGIC:
            raise ValueError(f"{path} is cut short: its end is missing. Copy or pack it again.")
        try:
            self._reader = pyarrow.ipc.open_file(pyarrow.py_buffer(self._map))
        except (pyarrow.ArrowException, OSError) as error:
            raise self.damaged(error) from None
        metadata = self._reader.schema.metadata or {}
        self._check_format(metadata.get(layout.FORMAT_KEY))
        try:
            _, last = self._reader.get_batch_with_custom_metadata(self._reader.num_record_batches - 1)
            manifest = json.loads(last[layout.MANIFEST_KEY])
            self.ends: list[int] = list(itertools.accumulate(manifest["lengths"]))
            self.skipped: int = manifest["skipped"]
            self.fingerprint: int | None = manifest.get("fingerprint")  # older stores have none
            is_compressed = layout.COMPRESSION_KEY in metadata
            self.dictionary = base64.b64decode(metadata[layout.DICTIONARY_KEY]) if is_compressed else None
        except (pyarrow.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
            raise self.damaged(error) from None
        # Read-ahead helps if the store fits in the file cache. Otherwise it only evicts useful pages.
        if hasattr(mmap, "MADV_RANDOM") and len(self._map) > _physical_memory() / 2:
            self._map.madvise(mmap.MADV_RANDOM)

    def batch(self, number: int) -> Batch:
        first = self.ends[number - 1] if number else 0
        try:
            column = self._reader.get_batch(number).column(0)
            _, offsets, data = column.buffers()
            if len(column) != self.ends[number] - first:
                raise ValueError("a batch has the wrong length")
            return first, memoryview(offsets).cast("q"), memoryview(data).cast("B")
        except (pyarrow.ArrowException, OSError, ValueError, TypeError) as error:
            raise self.damaged(error) from None

    def damaged(self, reason: object) -> ValueError:
        return ValueError(f"{self._path} is damaged ({reason}). Copy or pack it again.")

    def _check_format(self, version: bytes | None) -> None:
        if version is None:
            raise ValueError(f"{self._path} is an Arrow file, but not a record store. Open it with pyarrow.")
        if version != str(layout.FORMAT).encode():
            raise ValueError(
                f"{self._path} is a store of format {version.decode(errors='replace')}, and this labkit "
                f"reads format {layout.FORMAT}. Upgrade labkit."
            )


def _physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
