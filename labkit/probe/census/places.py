"""Keep track of which holders grow, and of the line that stores into each."""

from dataclasses import dataclass
from types import FunctionType, ModuleType

from ...model.frame import Frame
from ..source import describe_line
from .contents import attributes_of, length_of
from .job_code import JobCode
from .kinds import class_names, file_of_class, module_namespace
from .stores import Wanted
from .tree import Node, Tree

_MANY_OBJECTS = 50_000
_MOST_TRIES = 3  # while the line is not certain
_MOST_REMEMBERED = 2000


@dataclass
class _History:
    total: float
    count: float  # of hooks, handles and processes, which matter however light they are
    length: int
    rises: int = 0
    tries: int = 0
    place: Frame | None = None
    is_certain: bool = False


class Places:
    def __init__(self, noticeable: int) -> None:
        self._noticeable = noticeable
        self._histories: dict[str, _History] = {}

    def review(self, nodes: list[Node], tree: Tree, code: JobCode) -> list[Node]:
        """Compare with earlier censuses, and return the nodes that set a new high on their own account."""
        growing = self._growing(nodes)
        heavy = [node for node in nodes if node.tally.object_count >= _MANY_OBJECTS]
        for node in growing[:20] + heavy[-20:]:
            history = self._histories[node.key]
            is_due = history.tries < min(history.rises or 1, _MOST_TRIES) and (
                node in growing or not history.tries
            )
            if is_due and not history.is_certain and node.role != "garbage":
                history.tries += 1
                place, history.is_certain = _read_place(node, history.rises > 0, tree, code)
                history.place = place or history.place
        return growing

    def of(self, key: str) -> tuple[Frame | None, bool]:
        history = self._histories.get(key)
        return (history.place, history.is_certain) if history else (None, False)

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


def _read_place(node: Node, is_growing: bool, tree: Tree, code: JobCode) -> tuple[Frame | None, bool]:
    scope = node.scope
    if node.role == "cache":
        function = attributes_of(node.thing, node.kind).get("__wrapped__")
        if type(function) is FunctionType:
            wrapped = function.__code__
            return describe_line(wrapped.co_filename, wrapped.co_firstlineno, wrapped.co_name), True
    if scope.in_library and scope.caller and (node.role == "predictions" or len(node.path) == 1):
        return code.sources.statement_at(*scope.caller), True
    owner = node.parent
    while owner and owner.kind.form in ("list", "tuple", "dict"):
        owner = owner.parent
    is_owned = owner is not None and owner.kind.form == "instance"
    wanted = Wanted(
        node.path,
        scope.function,
        class_names(type(owner.thing)) if owner and is_owned else (),
        tree.aliases.get(id(node.thing), ()) if node.kind.form != "tensor" else (),
        is_growing,
    )
    files = [file_of_class(type(owner.thing))] if owner and owner.kind.is_user else []
    finder = code.finder([*files, *([] if scope.in_library else [scope.file])])
    place, is_certain = finder.find(wanted)
    if place is None and scope.in_library and scope.module:
        place = finder.find_call_into(_names_for(scope.module.partition(".")[0], code))
    if place is None and scope.in_library and scope.caller:
        place = code.sources.statement_at(*scope.caller)
    return place, is_certain


def _names_for(package: str, code: JobCode) -> set[str]:
    """The job's global names for the modules and functions of a package."""

    def home(value: object) -> object:
        if type(value) is FunctionType:
            return value.__module__
        return module_namespace(value).get("__name__") if issubclass(type(value), ModuleType) else None

    variables = [pair for frame in code.frames for pair in frame.f_globals.items()]
    return {name for name, value in variables if str(home(value)).partition(".")[0] == package}
