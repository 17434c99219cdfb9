"""Find what only the cyclic collector would free, without collecting it."""

import collections
import gc
import sys
from dataclasses import dataclass
from typing import Any

from ..source import is_user_file
from .contents import length_of, named_parts
from .kinds import Kinds, file_of_class

_YOUNGEST = 60_000
_LONGEST_OPENED = 5000


@dataclass(frozen=True)
class Cycle:
    """A way from one of the user's objects back to itself."""

    start: str  # the name of its class or function
    labels: tuple[str, ...]
    file: str
    line: int | None


@dataclass(frozen=True)
class Unaccounted:
    garbage: list[Any]
    iterators: list[Any]  # alive, but perhaps only on the interpreter's stack, as a `for` loop's is


def survey_youngest(kinds: Kinds) -> Unaccounted:
    """Among the youngest objects, those that nothing but each other refers to."""
    objects = gc.get_objects(0)  # first, or it would include the lists of the older ones
    objects[:0] = gc.get_objects(2)[-_YOUNGEST:] + gc.get_objects(1)
    del objects[: -2 * _YOUNGEST]
    index = {id(thing): position for position, thing in enumerate(objects)}
    outside = [count - 2 for count in map(sys.getrefcount, objects)]  # less the list's and the call's
    edges = [_edges(thing, kinds, index) for thing in objects]
    for targets in edges:
        for target in targets:
            outside[target] -= 1
    alive = [count > 0 for count in outside]
    pending = [position for position, is_alive in enumerate(alive) if is_alive]
    while pending:
        for target in edges[pending.pop()]:
            if not alive[target]:
                alive[target] = True
                pending.append(target)
    return Unaccounted(
        [thing for thing, is_alive in zip(objects, alive, strict=True) if not is_alive],
        [
            thing
            for thing, is_alive in zip(objects, alive, strict=True)
            if is_alive and _iterates(thing, kinds)
        ],
    )


def commonest_cycle(garbage: list[Any], kinds: Kinds) -> Cycle | None:
    groups = collections.defaultdict(list)
    for thing in garbage:
        if origin := _origin(thing, kinds):
            groups[origin].append(thing)
    members = {id(thing) for thing in garbage}
    for (name, file, line), things in sorted(groups.items(), key=lambda pair: -len(pair[1]))[:8]:
        if (labels := _way_back(things[0], members, kinds)) is not None:
            return Cycle(name, labels, file, line)
    return None


def _edges(thing: Any, kinds: Kinds, index: dict[int, int]) -> list[int]:
    # What a container that stays shut refers to counts as alive, which is the safe mistake.
    if (length_of(thing, kinds.of(thing)) or 0) > _LONGEST_OPENED:
        return []
    return [index[identity] for identity in map(id, gc.get_referents(thing)) if identity in index]


def _iterates(thing: Any, kinds: Kinds) -> bool:
    kind = kinds.of(thing)
    return kind.home == "itertools" or (kind.form == "generator" and is_user_file(thing.gi_code.co_filename))


def _origin(thing: Any, kinds: Kinds) -> tuple[str, str, int | None] | None:
    kind = kinds.of(thing)
    if kind.form in ("function", "frame"):
        code = thing.__code__ if kind.form == "function" else thing.f_code
        return (
            (code.co_name, code.co_filename, code.co_firstlineno) if is_user_file(code.co_filename) else None
        )
    return (kind.name, file_of_class(type(thing)), None) if kind.is_user and kind.form != "class" else None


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
