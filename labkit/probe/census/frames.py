"""Read a frame's local variables without keeping them alive.

Before Python 3.13, `f_locals` leaves a snapshot on the frame, and that holds on to every value
after the function has let go of it. So there the slots are read directly.
"""

import ctypes
import sys
import threading
from types import CellType, FrameType
from typing import Any


class _Record(ctypes.Structure):
    _fields_ = (("header", ctypes.c_void_p * 9), ("slots", ctypes.py_object * 65536))


class _Frame(ctypes.Structure):
    _fields_ = (("header", ctypes.c_void_p * 3), ("record", ctypes.POINTER(_Record)))


def _slots_are_where_expected(marker: object) -> bool:
    if sys.implementation.name != "cpython" or hasattr(sys, "getobjects") or sys.maxsize < 2**32:
        return False
    record = _Frame.from_address(id(sys._getframe())).record
    return ctypes.c_void_p.from_address(ctypes.addressof(record[0].slots)).value == id(marker)


_READ_SLOTS = sys.version_info < (3, 13) and _slots_are_where_expected(object())
_IS_FUNCTION = 0x1  # CO_OPTIMIZED


def locals_of(frame: FrameType) -> list[tuple[str, Any]]:
    code = frame.f_code
    if not code.co_flags & _IS_FUNCTION:
        return []
    if not _READ_SLOTS:
        return list(frame.f_locals.items())
    cells = (*code.co_cellvars, *code.co_freevars)
    view = _Frame.from_address(id(frame))
    found = []
    for index, name in enumerate(dict.fromkeys((*code.co_varnames, *cells))):
        try:
            # One expression with no call in it, so no other thread can leave the frame halfway.
            value = view.record[0].slots[index]
            found.append((name, value.cell_contents if name in cells and type(value) is CellType else value))
        except ValueError:  # unbound
            continue
    return found


def other_threads() -> list[FrameType]:
    """Their current frames. A frame that held itself would be a cycle, and keep the job's frames too."""
    own = threading.get_ident()
    return [frame for thread, frame in sys._current_frames().items() if thread != own]


def outermost_first(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]
