"""A Dataset over the rows of an HDF5 file."""

import operator
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsIndex

import h5py
import numpy as np
from torch.utils.data import Dataset


class Hdf5Dataset(Dataset[Any]):
    """Rows of one HDF5 dataset, or tuples of rows of several, such as `("images", "labels")`.

    Each process opens the file at its first read, and a batch may have any indices. `keys` may be left
    out if the file has one dataset. Text is read as `str`, other byte strings as `bytes`, and numbers in
    native byte order. `transform` is applied to each item.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        keys: str | Sequence[str] | None = None,
        transform: Callable[[Any], Any] | None = None,
    ) -> None:
        self.path = os.path.abspath(os.path.expanduser(path))
        self.transform = transform
        self._opened: tuple[int, Any, list[Any]] | None = None
        with self._open_file() as file:
            self.keys = _only_key(file) if keys is None else keys if isinstance(keys, str) else tuple(keys)
            lengths = {key: _checked_length(file, key) for key in self._names}
        if len(set(lengths.values())) != 1:
            raise ValueError(f"keys must name datasets of the same length, but their lengths are {lengths}.")
        self._length = lengths.popitem()[1]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: SupportsIndex) -> Any:
        position = self._checked(index)
        return self._item([column[position] for column in self._columns()])

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Any]:
        """A batch, in the order of `indices`. DataLoader calls this."""
        positions = [self._checked(index) for index in indices]
        is_overridden = type(self).__getitem__ is not Hdf5Dataset.__getitem__
        if not positions or is_overridden:
            return [self[position] for position in positions]
        # HDF5 reads several rows at once only if they are sorted and distinct.
        distinct, order = np.unique(positions, return_inverse=True)
        is_contiguous = distinct[-1] - distinct[0] < len(distinct)
        rows = slice(distinct[0], distinct[-1] + 1) if is_contiguous else distinct
        batches = [column[rows][order] for column in self._columns()]
        return [self._item(list(map(_own_copy, parts))) for parts in zip(*batches, strict=True)]

    def close(self) -> None:
        """Close the file, for instance to write to it. The next read opens it again."""
        opened, self._opened = self._opened, None
        if opened:
            opened[1].close()

    @property
    def _names(self) -> Sequence[str]:
        return [self.keys] if isinstance(self.keys, str) else self.keys

    def _item(self, parts: list[Any]) -> Any:
        parts = list(map(_converted, parts))
        item = parts[0] if isinstance(self.keys, str) else tuple(parts)
        return item if self.transform is None else self.transform(item)

    def _checked(self, index: SupportsIndex) -> int:
        position = operator.index(index)
        if not -self._length <= position < self._length:
            raise IndexError(f"Index {position} is out of range for a dataset of {self._length} rows.")
        return position % self._length

    def _columns(self) -> list[Any]:
        if self._opened is None or self._opened[0] != os.getpid():
            self.close()  # a fork must not use its parent's handle
            file = self._open_file()
            self._opened = os.getpid(), file, [file[name] for name in self._names]
        return self._opened[2]

    def _open_file(self) -> Any:
        if os.path.isfile(self.path) and not h5py.is_hdf5(self.path):
            raise ValueError(f"{self.path} is not an HDF5 file. For JSON, use labkit.pack and RecordStore.")
        return h5py.File(self.path, "r")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": None}

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {os.path.basename(self.path)!r}: {self._length:,} rows of {self.keys!r}>"
        )


def _converted(value: Any) -> Any:
    """HDF5 stores both text and binary data as byte strings, and torch needs native byte order."""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return bytes(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "SO":
        return np.frompyfunc(_converted, 1, 1)(value)
    if isinstance(value, np.ndarray | np.void):
        return value.astype(value.dtype.newbyteorder("="), copy=False)
    return value


def _own_copy(row: Any) -> Any:
    """A view would keep its whole batch in memory."""
    return row.copy() if isinstance(row, np.ndarray) else row


def _dataset_names(file: Any) -> list[str]:
    names: list[str] = []
    file.visititems(lambda name, node: names.append(name) if isinstance(node, h5py.Dataset) else None)
    return names


def _only_key(file: Any) -> str:
    names = _dataset_names(file)
    if len(names) != 1:
        raise ValueError(f"Choose the datasets to read with keys=. {file.filename} has {names[:20]}.")
    return names[0]


def _checked_length(file: Any, key: str) -> int:
    node = file.get(key)
    if not isinstance(node, h5py.Dataset) or not node.shape:
        raise ValueError(
            f"{file.filename} has no dataset {key!r} with rows. It has {_dataset_names(file)[:20]}."
        )
    element = h5py.check_vlen_dtype(node.dtype)
    if isinstance(element, np.dtype) and not element.isnative:
        raise ValueError(
            f"The dataset {key!r} in {file.filename} has variable-length rows in another byte order than "
            "this machine's, and h5py reads wrong numbers from those. Write it again in native byte order."
        )
    return len(node)
