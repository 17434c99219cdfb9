"""The file format of a TensorSpool: a header, then one entry per tensor, all little-endian.

An entry is a head, the head's CRC-32, the shape, and the elements in row-major order. The CRC
distinguishes a damaged file from one whose last entry is only unfinished.
"""

import math
import os
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import torch

from labkit.data._positioned_io import read_at, read_into, write_at

_MAGIC = b"labkit spool"
_FORMAT = 1
_HEADER = struct.Struct("<12sI")  # magic, format
_HEAD = struct.Struct("<24sIQ")  # dtype name, dimensions, bytes of elements
_CRC = struct.Struct("<I")
FIRST_ENTRY = _HEADER.size

_QUANTIZED = (torch.qint8, torch.qint32, torch.quint8, torch.quint4x2, torch.quint2x4)
_DTYPE_NAMES = {
    dtype: str(dtype).removeprefix("torch.")
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype) and dtype not in _QUANTIZED
}
_DTYPES = {name: dtype for dtype, name in _DTYPE_NAMES.items()}


class _Entry(NamedTuple):
    dtype_name: str
    dimensions: int
    shape_start: int
    elements_start: int
    end: int


def write_header(descriptor: int) -> None:
    write_at(descriptor, _HEADER.pack(_MAGIC, _FORMAT), 0)


def check_header(descriptor: int, name: str) -> None:
    header = read_at(descriptor, _HEADER.size, 0)
    if len(header) < _HEADER.size or not header.startswith(_MAGIC):
        raise ValueError(f"{name} is not a TensorSpool, and was not changed. Choose another path.")
    _, version = _HEADER.unpack(header)
    if version > _FORMAT:
        raise ValueError(
            f"{name} is a TensorSpool of format {version}, and this labkit reads up to format "
            f"{_FORMAT}. Upgrade labkit to open it."
        )


def entry_ends(descriptor: int, start: int, name: str) -> Iterator[int]:
    """Yield where each complete entry ends, from the one at `start` on."""
    size = os.fstat(descriptor).st_size
    while (entry := _read_head(descriptor, start, name)) is not None and entry.end <= size:
        start = entry.end
        yield start


def check_storable(tensor: object) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(
            f"A TensorSpool holds tensors, not {type(tensor).__name__}. "
            "Convert it with torch.as_tensor(), or append its tensors one by one."
        )
    if tensor.is_nested:
        raise TypeError("A TensorSpool cannot hold a nested tensor. Append each of tensor.unbind().")
    if tensor.layout != torch.strided:
        raise TypeError(f"A TensorSpool cannot hold a {tensor.layout} tensor. Append tensor.to_dense().")
    if tensor.is_quantized:
        raise TypeError("A TensorSpool cannot hold a quantized tensor. Append tensor.dequantize().")
    if tensor.is_meta:
        raise TypeError("A tensor on the meta device has no values to store. Compute it on a real device.")


def write_entry(descriptor: int, start: int, tensor: torch.Tensor) -> int:
    """Write `tensor` at `start`, and return where its entry ends."""
    values = tensor.detach().resolve_conj().resolve_neg()
    if values.itemsize == 1:
        values = values.view(torch.uint8)  # torch cannot copy int4 and similar dtypes
    elements = _as_bytes(values.cpu().contiguous())
    head = _HEAD.pack(_DTYPE_NAMES[tensor.dtype].encode(), tensor.ndim, len(elements))
    description = head + _CRC.pack(zlib.crc32(head)) + struct.pack(f"<{tensor.ndim}Q", *tensor.shape)
    write_at(descriptor, description, start)
    write_at(descriptor, elements, start + len(description))
    return start + len(description) + len(elements)


def read_entry(descriptor: int, start: int, name: str) -> torch.Tensor:
    entry = _read_head(descriptor, start, name)
    if entry is None or entry.end > os.fstat(descriptor).st_size:
        raise _damaged(name, start)
    dtype = _DTYPES.get(entry.dtype_name)
    if dtype is None:
        raise ValueError(
            f"{name} holds a tensor of dtype {entry.dtype_name!r}, which torch {torch.__version__} "
            "does not have. Upgrade torch to read it."
        )
    packed_shape = read_at(descriptor, entry.elements_start - entry.shape_start, entry.shape_start)
    shape = struct.unpack(f"<{entry.dimensions}Q", packed_shape)
    size = entry.end - entry.elements_start
    if math.prod(shape) * dtype.itemsize != size:
        raise _damaged(name, start)
    tensor = torch.empty(shape, dtype=dtype, device="cpu")
    if read_into(descriptor, _as_bytes(tensor), entry.elements_start) != size:
        raise _damaged(name, start)
    return tensor


def _read_head(descriptor: int, start: int, name: str) -> _Entry | None:
    checked = read_at(descriptor, _HEAD.size + _CRC.size, start)
    if len(checked) < _HEAD.size + _CRC.size:
        return None
    head, crc = checked[: _HEAD.size], checked[_HEAD.size :]
    if crc != _CRC.pack(zlib.crc32(head)):
        raise _damaged(name, start)
    dtype_name, dimensions, size = _HEAD.unpack(head)
    shape_start = start + len(checked)
    elements_start = shape_start + 8 * dimensions
    dtype_name = dtype_name.rstrip(b"\0").decode(errors="replace")
    return _Entry(dtype_name, dimensions, shape_start, elements_start, elements_start + size)


def _as_bytes(contiguous: torch.Tensor) -> memoryview:
    # Not reshape(-1): a single element counts as contiguous with any stride, which view() refuses.
    return contiguous.as_strided((contiguous.numel(),), (1,)).view(torch.uint8).numpy().data


def _damaged(name: str, start: int) -> ValueError:
    return ValueError(
        f"{name} is damaged at byte {start}, and was not changed. "
        f"A copy of its first {start} bytes can be opened, and has the tensors before that point."
    )
