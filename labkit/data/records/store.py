"""A Dataset over a packed file."""

import json
import operator
import os
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from typing import Any, SupportsIndex

import msgspec
import zstandard
from torch.utils.data import Dataset

from labkit.data.records.mapped import Batch, MappedStore
from labkit.data.records.values import parse_quickly


class RecordStore(Dataset[Any]):
    """The records that `labkit.pack` wrote, read straight from the mapped file.

    It keeps no object for a record, so workers copy nothing, and the file may be larger than RAM.
    `transform` is applied to each record that is read. `skipped` counts the bad ones that packing left out.
    """

    def __init__(self, path: str | os.PathLike[str], transform: Callable[[Any], Any] | None = None) -> None:
        self.path = os.path.abspath(os.path.expanduser(path))
        self.transform = transform
        self._open()

    def _open(self) -> None:
        self._file = MappedStore(self.path)
        self.skipped = self._file.skipped
        self._ends = self._file.ends
        self._length = self._ends[-1] if self._ends else 0
        self._batches: list[Batch | None] = [None] * len(self._ends)
        self._zstd = None if self._file.dictionary is None else _Decompressor(self._file.dictionary)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        if type(index) is not int or not 0 <= index < self._length:
            if isinstance(index, slice):
                return self.__getitems__(range(self._length)[index])
            index = self._checked(index)
        number = bisect_right(self._ends, index)
        first, offsets, data = self._batches[number] or self._load(number)
        row = index - first
        encoded: memoryview | bytes = data[offsets[row] : offsets[row + 1]]
        try:
            if self._zstd:
                encoded = self._zstd.decompress(encoded)
            record = parse_quickly(encoded)
        except (msgspec.DecodeError, zstandard.ZstdError, UnicodeError):
            record = self._parse_with_care(encoded, index)
        return record if self.transform is None else self.transform(record)

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Any]:
        """A batch, in the order asked for. DataLoader calls this."""
        return list(map(self.__getitem__, indices))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(self._length))

    def _checked(self, index: SupportsIndex) -> int:
        try:
            position = operator.index(index)
        except TypeError:
            raise TypeError(
                f"RecordStore indices must be integers or slices, not {type(index).__name__}. "
                "For several records, use [store[i] for i in indices]."
            ) from None
        if not -self._length <= position < self._length:
            raise IndexError(f"Index {position} is out of range for a store of {self._length} records.")
        return position % self._length

    def _load(self, number: int) -> Batch:
        batch = self._batches[number] = self._file.batch(number)
        return batch

    def _parse_with_care(self, encoded: memoryview | bytes, index: int) -> Any:
        try:
            return json.loads(str(encoded, "utf-8"))
        except ValueError:
            raise self._file.damaged(f"record {index} cannot be read") from None

    def __getstate__(self) -> dict[str, Any]:
        opened = ("_file", "_ends", "_length", "_batches", "_zstd", "skipped")
        return {name: value for name, value in vars(self).items() if name not in opened}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {os.path.basename(self.path)!r}: {self._length:,} records>"


class _Decompressor(threading.local):
    """One for each thread, since zstd works without the GIL."""

    def __init__(self, dictionary: bytes) -> None:
        trained = zstandard.ZstdCompressionDict(dictionary) if dictionary else None
        self.decompress = zstandard.ZstdDecompressor(dict_data=trained).decompress
