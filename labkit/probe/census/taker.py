"""Take censuses of this process, and look further only when they leave growth unexplained."""

import contextlib
import gc
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from ...model.frame import Frame
from ...model.holdings import Census, DeviceLevel
from ..devices import loaded_torch, read_devices
from . import gauges, records
from .garbage import Cycle, commonest_cycle, survey_youngest
from .graphs import GraphScale
from .kinds import Kinds
from .libraries import heavy_library_names
from .modules import modules
from .places import Places, user_files
from .roots import Group, LibraryName, Scope, library_group, root_groups
from .stores import Sources
from .tree import Node, Tree
from .weigher import Weigher

_WEIGHING_SECONDS = 0.8
_GRAPH_SECONDS = 0.4
_SEARCH_SECONDS = 0.9
_WORTH_A_SEARCH = 16_000_000
_GLOBAL_HOOKS = tuple(
    ("torch.nn.modules.module", f"_global_{name}_hooks") for name in ("forward", "forward_pre", "backward")
)

_paused_collector: list[Callable[[], None]] = []  # a fork during a census must not inherit the pause


class CensusTaker:
    def __init__(self, lightest: int = 100_000) -> None:
        """Holders of less than `lightest` bytes are not listed."""
        self._lightest = lightest
        self._places = Places(noticeable=3 * lightest)
        self._graphs = GraphScale()
        self._library_names: list[LibraryName] = list(_GLOBAL_HOOKS)
        self._surveys_left = 0
        self._cycle: tuple[str, Frame | None] | None = None
        self._unexplained: list[float] = []  # its successive highs
        self._worth_a_search = _WORTH_A_SEARCH
        self._modules = 0

    def take(
        self, ended: Iterable[FrameType] = (), is_last: bool = False, more: Iterable[Group] = ()
    ) -> tuple[Census, bool]:
        """A census, and whether anything in it has grown. The job must be standing still."""
        # A call of its own, so that it has let go of everything when the collector resumes. Garbage that
        # it still held would survive into an older generation, and be freed much later.
        with undisturbed():
            return self._take(ended, is_last, more)

    def _take(self, ended: Iterable[FrameType], is_last: bool, more: Iterable[Group]) -> tuple[Census, bool]:
        started = time.monotonic()
        resident, mapped = gauges.resident_and_mapped()
        allocated = gauges.allocated_bytes() or resident
        devices = read_devices()
        device = sum(device.allocated for device in devices)
        kinds = Kinds()
        groups = [*root_groups(ended), *more, *map(library_group, self._library_names)]
        tree, weigher = weigh_tree(groups, kinds, self._graphs)
        if self._surveys_left:
            self._survey(tree, weigher, kinds)
        nodes = records.notable(tree.nodes, self._lightest)
        growing = self._places.review(nodes, may_trace=not is_last)
        roots = [node.tally for node in tree.nodes if node.parent is None]
        held = sum(tally.total for tally in roots)
        is_puzzled = self._note_unexplained(allocated + device - held + sum(tally.shared for tally in roots))
        if is_puzzled and not is_last and self._is_search_due():
            self._search_libraries(tree, kinds)
        census = Census(
            holdings=tuple(
                records.holding_of(node, *self._place_of(node)) for node in records.listed(nodes, growing)
            ),
            uses=records.uses_of(tree.nodes),
            held=round(held),
            resident=resident,
            mapped=mapped,
            allocated=allocated,
            devices=tuple(DeviceLevel(d.name, d.allocated, gauges.device_limit(d.name)) for d in devices),
            spare_descriptors=gauges.spare_descriptors(),
            evaluating=records.is_evaluating(tree.nodes),
            pause=round(time.monotonic() - started, 4),
        )
        return census, bool(growing) or is_puzzled

    def close(self) -> None:
        self._places.close()

    def _place_of(self, node: Node) -> tuple[Frame | None, bool]:
        return (
            (self._cycle[1], False) if node.role == "garbage" and self._cycle else self._places.of(node.key)
        )

    def _note_unexplained(self, amount: float) -> bool:
        """Whether the memory that no holder accounts for has set a new high."""
        if len(sys.modules) > self._modules + 20 or (self._unexplained and amount < self._unexplained[0]):
            self._modules, self._unexplained = len(sys.modules), []
        if not self._unexplained or amount > self._unexplained[-1] + 1_000_000:
            self._unexplained = [*self._unexplained[-2000:], amount]
            return len(self._unexplained) > 1
        return False

    def _is_search_due(self) -> bool:
        # A search touches much, and so copies what is shared. Two jumps may be no more than set-up.
        jumps = sorted(after - before for before, after in itertools.pairwise(self._unexplained))
        return sum(jumps[:-2]) >= self._worth_a_search

    def _search_libraries(self, tree: Tree, kinds: Kinds) -> None:
        self._worth_a_search *= 4
        self._surveys_left = 3
        deadline = time.monotonic() + _SEARCH_SECONDS
        found = heavy_library_names(kinds, Weigher(kinds, tree.seen, deadline), tree.seen, deadline)
        self._library_names = list(dict.fromkeys([*self._library_names, *found]))[:50]

    def _survey(self, tree: Tree, weigher: Weigher, kinds: Kinds) -> None:
        """Add what no variable leads to: garbage, and the iterators of running loops."""
        found = survey_youngest(kinds)
        extra = Tree(kinds, {})
        extra.seen = tree.seen
        extra.name([(Scope("loops"), [(_name_iterator(it, kinds), it) for it in found.iterators[-50:]])])
        if cycle := commonest_cycle(found.garbage, kinds):
            name = cycle.start + "".join(cycle.labels)
            if not self._cycle or self._cycle[0] != name:
                self._cycle = name, _place_of_cycle(cycle)
            garbage = tuple(found.garbage)
            extra.nodes.append(
                Node(garbage, kinds.of(garbage), Scope("garbage", name), ("",), role="garbage")
            )
        weigher.allow(_WEIGHING_SECONDS / 2)
        extra.weigh(weigher, GraphScale(), time.monotonic() + _GRAPH_SECONDS / 2)
        tree.nodes += extra.nodes
        is_fruitful = any(node.tally.total > _WORTH_A_SEARCH / 4 for node in extra.nodes)
        self._surveys_left = 3 if is_fruitful else self._surveys_left - 1


def weigh_tree(groups: list[Group], kinds: Kinds, graphs: GraphScale) -> tuple[Tree, Weigher]:
    tree = Tree(kinds, {**modules.namespace_ids(), id(sys.modules): None})
    # A library's local variables are mostly aliases, such as an optimizer's lists of its own state.
    tree.name([group for group in groups if not (group[0].in_library and group[0].code)])
    deadline = time.monotonic() + _WEIGHING_SECONDS
    weigher = Weigher(kinds, tree.seen, deadline)
    tree.weigh_objects(weigher)
    for group in groups:
        if group[0].in_library and group[0].code:  # one at a time: a caller owns what it passes down
            tree.name([group])
            tree.weigh_objects(weigher)
    tree.weigh(weigher, graphs, deadline + _GRAPH_SECONDS)
    return tree, weigher


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """No finalizer and no tensor subclass runs meanwhile."""
    torch, was_collecting = loaded_torch(), gc.isenabled()
    gc.disable()
    if was_collecting:
        _paused_collector.append(gc.enable)
    try:
        with torch._C.DisableTorchFunction() if torch else contextlib.nullcontext():
            yield
    finally:
        _resume_collector()


def _resume_collector() -> None:
    while _paused_collector:
        _paused_collector.pop()()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_collector)


def _name_iterator(iterator: Any, kinds: Kinds) -> str:
    kind = kinds.of(iterator)
    return f"{iterator.gi_code.co_name}()" if kind.form == "generator" else f"itertools.{kind.name}()"


def _place_of_cycle(cycle: Cycle) -> Frame | None:
    sources = Sources()
    for label in reversed([label for label in cycle.labels if label.startswith(".") and "__" not in label]):
        function = cycle.start if cycle.line else ""
        if place := sources.find_store([label], filter(None, [cycle.file, *user_files()]), function):
            return place
    return sources.statement_at(cycle.file, cycle.line, cycle.start) if cycle.line else None
