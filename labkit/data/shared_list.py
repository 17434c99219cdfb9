"""A read-only sequence that DataLoader workers share without copying."""

import operator
import pickle
import reprlib
import struct
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, Self, SupportsIndex, TypeVar, overload

from labkit.data._item_codec import PICKLE_MARK, ItemEncoder, decode_item
from labkit.data._nodes import build_once_per_node
from labkit.data._shared_bytes import SharedBytes
from labkit.data._tables import is_table

T_co = TypeVar("T_co", covariant=True)

# The buffer describes itself: the encoded items, padding, length + 1 offsets, and this footer.
_FOOTER = struct.Struct("=Q?3xI")  # length, whether every item is text, format
_FORMAT = 1
_OFFSET_SIZE = 8
_VIEWS = ("_data", "_only_text", "_starts", "_ends")


class SharedList(Sequence[T_co]):
    """A read-only sequence that stays one copy in memory, however many workers read it.

    Reading a Python object changes its reference count, so a forked worker copies every page of a
    `list` that it reads. Here the items are bytes in one shared buffer, and each read builds a new
    object: changing that object does not change the list.

    `iterable` is read once. Its items can be anything that can be pickled.
    """

    def __init__(self, iterable: Iterable[T_co] = ()) -> None:
        if is_table(iterable):
            raise TypeError(
                f"Iterating over a {type(iterable).__name__} gives its columns, not its rows. "
                "Pass the rows. In pandas, use dataframe.itertuples(index=False, name=None) for tuples, "
                'or dataframe.to_dict("records") for dicts.'
            )
        encoder = ItemEncoder()
        self._attach(SharedBytes.join(_buffer_pieces(_encode_each(iter(iterable), encoder))))
        self._definitions = tuple(encoder.definitions)

    @classmethod
    def per_node(cls, items: Callable[[], Iterable[T_co]], group: Any = None) -> "SharedList[T_co]":
        """Build the list once on each machine of a torch.distributed job, and share it among its ranks.

        Every rank of `group` must call this, and one on each machine calls `items()`. Outside such a
        job it is `SharedList(items())`.
        """
        if not callable(items):
            raise TypeError(
                "Pass a function that returns the items, so that only one rank has to build them."
            )

        def build() -> tuple[SharedBytes, tuple[Any, ...]]:
            built = cls(items())
            return built._shared, built._definitions

        shared, definitions = build_once_per_node(build, group)
        result: SharedList[T_co] = cls.__new__(cls)
        result._attach(shared)
        result._definitions = definitions
        return result

    def _attach(self, shared: SharedBytes) -> None:
        footer_start = len(shared.data) - _FOOTER.size
        length, only_text, version = _FOOTER.unpack_from(shared.data, footer_start)
        if version > _FORMAT:
            raise ValueError(
                f"This SharedList was saved in format {version}, and this labkit reads up to "
                f"format {_FORMAT}. Upgrade labkit to load it."
            )
        offsets_start = footer_start - (length + 1) * _OFFSET_SIZE
        offsets = memoryview(shared.data)[offsets_start:footer_start].cast("Q")
        self._shared = shared
        self._data = shared.data
        self._only_text: bool = only_text
        # Two views, so that negative indices and bounds checks cost no Python code.
        self._starts = offsets[:-1]
        self._ends = offsets[1:]

    @property
    def nbytes(self) -> int:
        """The size of the shared buffer."""
        return len(self._data)

    def __len__(self) -> int:
        return len(self._starts)

    @overload
    def __getitem__(self, index: SupportsIndex) -> T_co: ...
    @overload
    def __getitem__(self, index: slice) -> "SharedList[T_co]": ...
    def __getitem__(self, index: Any) -> Any:
        try:
            encoded = self._data[self._starts[index] : self._ends[index]]
        except IndexError:
            raise IndexError(
                f"Index {index} is out of range for a SharedList of {len(self)} items."
            ) from None
        except (TypeError, NotImplementedError):
            if isinstance(index, slice):
                return self._slice(index)
            raise TypeError(
                f"SharedList indices must be integers or slices, not {type(index).__name__}. "
                "To pick several items, use SharedList(items[i] for i in indices)."
            ) from None
        return encoded.decode() if self._only_text else decode_item(encoded, self._definitions)

    def _slice(self, which: slice) -> "SharedList[T_co]":
        # Not a list, or `paths[:split]` would bring the leak back.
        part: SharedList[T_co] = SharedList.__new__(SharedList)
        part._attach(SharedBytes.join(_buffer_pieces(self._encoded_items(which))))
        part._definitions = self._definitions
        return part

    def _encoded_items(self, which: slice) -> Iterator[bytes]:
        return map(self._data.__getitem__, map(slice, self._starts[which], self._ends[which]))

    def __iter__(self) -> Iterator[T_co]:
        return map(decode_item, self._encoded_items(slice(None)), repeat(self._definitions))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SharedList | list):
            return NotImplemented
        return self is other or (len(self) == len(other) and all(map(operator.eq, self, other)))

    def __repr__(self) -> str:
        shown = [reprlib.repr(self[index]) for index in range(min(len(self), 3))]
        if len(self) > len(shown):
            shown.append(f"... {len(self) - len(shown):,} more")
        return f"SharedList([{', '.join(shown)}])"

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in _VIEWS}
        return state | {"_shared": self._shared.send()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._attach(SharedBytes.receive(state["_shared"]))

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def _encode_each(items: Iterator[object], encoder: ItemEncoder) -> Iterator[bytes]:
    for position, item in enumerate(items):
        try:
            encoded = encoder.encode(item)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise TypeError(
                f"Item {position} ({type(item).__name__}) cannot go in a SharedList, because it cannot "
                f"be pickled: {error}. Store plain data instead, such as the path of an open file."
            ) from error
        yield encoded


def _buffer_pieces(encoded_items: Iterable[bytes]) -> Iterator[bytes | memoryview]:
    offsets = array("Q", [0])
    end = 0
    only_text = True
    for encoded in encoded_items:
        yield encoded
        end += len(encoded)
        offsets.append(end)
        only_text = only_text and encoded[:1] != PICKLE_MARK
    yield bytes(-end % _OFFSET_SIZE)
    yield memoryview(offsets)
    yield _FOOTER.pack(len(offsets) - 1, only_text, _FORMAT)
