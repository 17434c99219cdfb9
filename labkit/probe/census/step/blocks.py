"""Find the large blocks of host memory that no object refers to, such as a result that is being computed.

glibc maps each large block by itself, and writes its size in the mapping's second word. With another
allocator, no block is found.
"""

import bisect
import contextlib
import ctypes
import mmap
from collections.abc import Iterable, Iterator

from ..buffers import LARGE_BUFFER

_IS_MAPPED = 2  # the flag in a block's size
_MOST_PAGES_SEARCHED = 20_000  # in one mapping, between its blocks
_MOST_BLOCKS = 20


def unnamed_blocks(known_addresses: Iterable[int]) -> tuple[int, ...]:
    """Their sizes, the largest first."""
    known = sorted(known_addresses)
    sizes = [
        size
        for mapping in _anonymous_mappings()
        for start, size in _blocks_in(mapping)
        if size >= LARGE_BUFFER and bisect.bisect(known, start) == bisect.bisect(known, start + size)
    ]
    return tuple(sorted(sizes, reverse=True)[:_MOST_BLOCKS])


def _anonymous_mappings() -> list[range]:
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as file:
        rows = [row for row in map(bytes.split, file) if row[1] == b"rw-p" and len(row) == 5]
        mappings = [range(*(int(end, 16) for end in row[0].split(b"-"))) for row in rows]
        return [mapping for mapping in mappings if len(mapping) >= LARGE_BUFFER]
    return []


def _blocks_in(mapping: range) -> Iterator[tuple[int, int]]:
    """The system joins neighbouring mappings, so one may hold many blocks, and other things."""
    address, searched = mapping.start, 0
    while address < mapping.stop and searched < _MOST_PAGES_SEARCHED:
        before, word = (ctypes.c_size_t * 2).from_address(address)
        size = word - _IS_MAPPED
        if before == 0 and size % mmap.PAGESIZE == 0 and 0 < size <= mapping.stop - address:
            yield address, size
            address += size
        else:
            address, searched = address + mmap.PAGESIZE, searched + 1
