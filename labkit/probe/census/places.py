"""Keep track of which holders grow, and of the line that stores into each."""

import collections
from dataclasses import dataclass
from types import FunctionType

from ...model.frame import Frame
from ..source import cell_files, describe_line
from .contents import attributes_of, length_of
from .kinds import file_of_class, file_of_module
from .modules import modules
from .stores import Sources
from .tracer import Target, Tracer
from .tree import Node

_MANY_OBJECTS = 50_000
_MOST_TARGETS = 6
_MOST_TRIES = 3
_MOST_REMEMBERED = 2000


@dataclass
class _History:
    total: float
    count: float  # of hooks, handles and processes, which matter however light they are
    length: int
    rises: int = 0
    tries: int = 0
    target: Target | None = None
    place: Frame | None = None
    was_read: bool = False
    was_seen: bool = False


class Places:
    def __init__(self, noticeable: int) -> None:
        self._noticeable = noticeable
        self._histories: dict[str, _History] = {}
        self._tracer: Tracer | None = None

    def review(self, nodes: list[Node], may_trace: bool) -> list[Node]:
        """Compare with earlier censuses, and return the nodes that set a new high on their own account."""
        sources = Sources()
        growing = self._growing(nodes)
        heavy = [node for node in nodes if node.tally.object_count >= _MANY_OBJECTS]
        for node in growing[:20] + heavy[-20:]:
            history = self._histories[node.key]
            if not history.was_read and (history.rises or node in heavy):
                history.was_read = True
                history.place = history.place or _read_place(node, sources)
        for history in self._histories.values():
            if history.target and history.target.lines:
                line = collections.Counter(history.target.lines).most_common(1)[0][0]
                history.place, history.was_seen, history.target = sources.statement_at(*line), True, None
        if may_trace and not (self._tracer and self._tracer.is_active):
            self._trace(growing)
        return growing

    def of(self, key: str) -> tuple[Frame | None, bool]:
        history = self._histories.get(key)
        return (history.place, history.was_seen) if history else (None, False)

    def close(self) -> None:
        if self._tracer:
            self._tracer.cancel()

    def _growing(self, nodes: list[Node]) -> list[Node]:
        growing: list[tuple[float, Node]] = []
        by_children: dict[Node | None, float] = {}
        for node in reversed(nodes):
            tally, length = node.tally, length_of(node.thing, node.kind) or 0
            count = tally.handles + tally.processes + (length if node.role == "hooks" else 0)
            history = self._histories.pop(node.key, None) or _History(tally.total, count, length)
            self._histories[node.key] = history  # the most recent last
            noticeable = self._noticeable + (
                0.02 * history.total if tally.estimated and length <= history.length else 0
            )
            rise = max(tally.total - history.total, 0) + self._noticeable * max(count - history.count, 0)
            if rise >= noticeable:
                if by_children.get(node, 0) < 0.7 * rise:
                    history.rises += 1 + (length > history.length)
                    growing.append((rise, node))
                by_children[node.parent] = max(by_children.get(node.parent, 0), rise)
                history.total, history.count = max(tally.total, history.total), max(count, history.count)
            history.length = length
        for key in list(self._histories)[:-_MOST_REMEMBERED]:
            del self._histories[key]
        return [node for _, node in sorted(growing, key=lambda pair: -pair[0])]

    def _trace(self, growing: list[Node]) -> None:
        targets: list[Target] = []
        for node in growing:
            history = self._histories[node.key]
            wanted = history.rises >= 2 and not history.was_seen and history.tries < _MOST_TRIES
            if (
                wanted
                and node.role not in ("cache", "garbage", "predictions")
                and len(targets) < _MOST_TARGETS
            ):
                history.tries += 1
                history.target = Target(node.scope, node.path)
                targets.append(history.target)
        if targets:
            self._tracer = Tracer(targets)


def user_files() -> list[str]:
    return [*cell_files(), *filter(None, map(file_of_module, modules.user_names()))][:200]


def _read_place(node: Node, sources: Sources) -> Frame | None:
    if node.role == "cache":
        function = attributes_of(node.thing, node.kind).get("__wrapped__")
        if type(function) is FunctionType:
            code = function.__code__
            return describe_line(code.co_filename, code.co_firstlineno, code.co_name)
    if node.role == "garbage":
        return None
    if node.scope.in_library and node.scope.caller and (node.role == "predictions" or len(node.path) == 1):
        return sources.statement_at(*node.scope.caller)
    if len(node.path) == 1 and node.scope.function and not node.scope.in_library:
        return sources.find_store(node.path, [node.scope.file], node.scope.function)
    owner_files = [file_of_class(type(node.parent.thing))] if node.parent and node.parent.kind.is_user else []
    own_file = [] if node.scope.in_library else [node.scope.file]
    return sources.find_store(node.path, filter(None, [*owner_files, *own_file, *user_files()]))
