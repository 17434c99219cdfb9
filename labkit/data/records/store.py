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
from labkit.data.records.values import parse_with_msgspec


class RecordStore(Dataset[Any]):
    """The records that `labkit.pack` wrote, read directly from the mapped file.

    It keeps no Python object per record, so workers copy nothing, and the file may be larger than RAM.
    `transform` is applied to each record that is read. `skipped` counts the bad ones that were left out.
    """

    def __init__(self, path: str | os.PathLike[str], transform: Callable[[Any], Any] | None = None) -> None:
        self.path = os.path.abspath(os.path.expanduser(path))
        self.transform = transform
        self._open()

    def _open(self, expected: tuple[int, int | None] | None = None) -> None:
        """`expected` is the length and the fingerprint that the store had when it was pickled."""
        self._file = MappedStore(self.path)
        self.skipped = self._file.skipped
        found = (self._file.ends[-1] if self._file.ends else 0, self._file.fingerprint)
        self._length, self._fingerprint = expected or found
        # The first read raises, not this: a DataLoader cannot report an error from a worker's start.
        self._was_replaced = found != (expected or found)
        self._ends = [self._length] if self._was_replaced else self._file.ends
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
            record = parse_with_msgspec(encoded)
        except (msgspec.DecodeError, zstandard.ZstdError, UnicodeError):
            record = self._parse_with_json(encoded, index)
        return record if self.transform is None else self.transform(record)

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Any]:
        """A batch, in the order of `indices`. DataLoader calls this."""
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
        if self._was_replaced:
            raise ValueError(
                f"{self.path} was replaced by a different store after this RecordStore opened it. "
                "Open it again with RecordStore(path), or pack to a new name while a job reads the old store."
            )
        batch = self._batches[number] = self._file.batch(number)
        return batch

    def _parse_with_json(self, encoded: memoryview | bytes, index: int) -> Any:
        try:
            return json.loads(str(encoded, "utf-8"))
        except ValueError:
            raise self._file.damaged(f"record {index} cannot be read") from None

    def __getstate__(self) -> dict[str, Any]:
        opened = (
            "_file",
            "_ends",
            "_length",
            "_fingerprint",
            "_was_replaced",
            "_batches",
            "_zstd",
            "skipped",
        )
        state = {name: value for name, value in vars(self).items() if name not in opened}
        return state | {"_expected": (self._length, self._fingerprint)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open(vars(self).pop("_expected", None))  # older pickles have none

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {os.path.basename(self.path)!r}: {self._length:,} records>"


class _Decompressor(threading.local):
    """One per thread, because zstd releases the GIL and a decompressor is not thread-safe."""

    def __init__(self, dictionary: bytes) -> None:
        trained = zstandard.ZstdCompressionDict(dictionary) if dictionary else None
        self.decompress = zstandard.ZstdDecompressor(dict_data=trained).decompress
