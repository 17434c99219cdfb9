"""Find what only the cyclic collector would free, without collecting it."""

import collections
import gc
import itertools
import sys
from collections.abc import Collection
from dataclasses import dataclass
from types import GeneratorType
from typing import Any

from ..source import is_user_file
from .contents import CONTAINERS, named_parts
from .kinds import Kinds, file_of_class

_YOUNGEST = 60_000
_LONGEST_OPENED = 5000
_MOST_REFERENCES = 400_000
_CONTAINERS = set(map(id, CONTAINERS.values()))


@dataclass(frozen=True)
class Cycle:
    """A way from one of the job's objects back to itself."""

    start: str  # the name of its class or function
    labels: tuple[str, ...]
    file: str
    line: int | None


@dataclass(frozen=True)
class Unaccounted:
    garbage: list[Any]
    iterators: list[Any]  # alive, but perhaps only on the interpreter's stack, as a `for` loop's is


def survey_youngest(kinds: Kinds) -> Unaccounted:
    """Find the youngest objects that are referred to only by each other."""
    objects = gc.get_objects(0)  # first, or it would include the lists of the older ones
    objects[:0] = gc.get_objects(2)[-_YOUNGEST:] + gc.get_objects(1)
    del objects[: -_count_within_budget(objects[-2 * _YOUNGEST :])]
    # Whole lists at a time: a loop in Python over this many objects would stop the job for half a second.
    counts = list(map(sys.getrefcount, objects))
    inside = collections.Counter(map(id, _referents(objects)))
    identities = list(map(id, objects))
    # Two references are the list's and the call's.
    reached = [key for key, count in zip(identities, counts, strict=True) if count - 2 > inside.get(key, 0)]
    unreached = dict(zip(identities, objects, strict=True))
    while reached:
        reached = list(unreached.keys() & map(id, _referents(list(map(unreached.pop, reached)))))
    return Unaccounted(list(unreached.values()), _iterators(objects, unreached, kinds))


def commonest_cycle(garbage: list[Any], kinds: Kinds, called: Collection[str]) -> Cycle | None:
    """A cycle through the user's class or function, or else through a library's class named in `called`."""
    groups = collections.defaultdict(list)
    for thing in garbage:
        if origin := _origin(thing, kinds, called):
            groups[origin].append(thing)
    members = {id(thing) for thing in garbage}
    ordered = sorted(groups.items(), key=lambda pair: (not is_user_file(pair[0][1]), -len(pair[1])))
    for (name, file, line), things in ordered[:12]:
        if (labels := _way_back(things[0], members, kinds)) is not None:
            return Cycle(name, labels, file, line)
    return None


def _count_within_budget(objects: list[Any]) -> int:
    """How many of the last objects can be opened. Each reference that is followed may copy a page."""
    lengths = (len(thing) if id(type(thing)) in _CONTAINERS else 0 for thing in reversed(objects))
    totals = itertools.accumulate(length * (length <= _LONGEST_OPENED) for length in lengths)
    return max(sum(1 for _ in itertools.takewhile(_MOST_REFERENCES.__ge__, totals)), 1)


def _referents(objects: list[Any]) -> list[Any]:
    # What a long container refers to counts as alive, which is the safe mistake.
    return gc.get_referents(
        *[thing for thing in objects if id(type(thing)) not in _CONTAINERS or len(thing) <= _LONGEST_OPENED]
    )


def _iterators(objects: list[Any], garbage: dict[int, Any], kinds: Kinds) -> list[Any]:
    one_of_each = dict(zip(map(id, map(type, objects)), objects, strict=True))
    wanted = {
        key
        for key, thing in one_of_each.items()
        if kinds.of(thing).home == "itertools" or type(thing) is GeneratorType
    }
    return [
        thing
        for thing in objects
        if id(type(thing)) in wanted
        and id(thing) not in garbage
        and (type(thing) is not GeneratorType or is_user_file(thing.gi_code.co_filename))
    ]


def _origin(thing: Any, kinds: Kinds, called: Collection[str]) -> tuple[str, str, int | None] | None:
    kind = kinds.of(thing)
    if kind.form in ("function", "frame"):
        code = thing.__code__ if kind.form == "function" else thing.f_code
        return (
            (code.co_name, code.co_filename, code.co_firstlineno) if is_user_file(code.co_filename) else None
        )
    is_the_jobs = kind.is_user or (
        kind.name in called and kind.form == "instance" and kind.home != "builtins"
    )
    return (kind.name, file_of_class(type(thing)), None) if is_the_jobs and kind.form != "class" else None


def _way_back(start: Any, members: set[int], kinds: Kinds) -> tuple[str, ...] | None:
    queue: collections.deque[tuple[Any, tuple[str, ...]]] = collections.deque([(start, ())])
    visited: set[int] = set()
    while queue and len(visited) < 2000:
        thing, labels = queue.popleft()
        parts = [*named_parts(thing, kinds.of(thing)), *(("", part) for part in gc.get_referents(thing))]
        for label, part in parts:
            if part is start:
                return tuple(filter(None, (*labels, label)))
            if id(part) not in visited and (id(part) in members or label) and kinds.of(part).form != "class":
                visited.add(id(part))
                queue.append((part, (*labels, label)))
    return None
