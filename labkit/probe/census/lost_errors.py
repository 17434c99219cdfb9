"""Find the errors that wait for the cyclic collector.

An error and its frames usually lead to each other, so it outlives the last variable that held it.
We must not run the collector to find them, even in a copy of the process: finalizers may delete files.
"""

import gc
import sys
import types
from collections.abc import Container
from typing import Any

_LONGEST_OPENED = 100_000  # a longer container is a dataset, and would take too long


def errors_outside(seen: Container[int]) -> list[Any]:
    """Every exception and traceback whose id is not in `seen`."""
    kinds = (BaseException, types.TracebackType)
    return [thing for thing in gc.get_objects() if issubclass(type(thing), kinds) and id(thing) not in seen]


def unreachable(things: list[Any]) -> list[Any]:
    """Those that no module leads to. This visits nearly every object of the process."""
    reached: set[int] = set()
    layer: list[Any] = [sys.modules]
    while layer:
        found = {id(thing): thing for thing in filter(gc.is_tracked, gc.get_referents(*layer))}
        layer = [
            thing for identity, thing in found.items() if identity not in reached and not _is_long(thing)
        ]
        reached.update(found)
    return [thing for thing in things if id(thing) not in reached]


def _is_long(thing: Any) -> bool:
    cls = type(thing)
    return (cls is list or cls is dict or cls is tuple or cls is set) and len(thing) > _LONGEST_OPENED
