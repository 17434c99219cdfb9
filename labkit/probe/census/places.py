"""Keep track of which holders grow, and of the line that stores into each."""

from dataclasses import dataclass, field

from .contents import length_of
from .job_code import JobCode
from .lines import Found, line_of_holder
from .tree import Node, Tree

_MANY_OBJECTS = 50_000
_MANY_RESOURCES = 40
_MOST_TRIES = 3  # while the line is not certain
_MOST_REMEMBERED = 2000


@dataclass
class _History:
    total: float
    count: float  # of hooks and resources, which matter even if they take little memory
    length: int
    members: int
    rises: int = 0
    tries: int = 0
    was_skipped: bool = False
    found: Found = field(default_factory=Found)


class Places:
    def __init__(self, noticeable: int) -> None:
        self._noticeable = noticeable
        self._histories: dict[str, _History] = {}

    def review(self, nodes: list[Node], tree: Tree, code: JobCode, skips_lines: bool) -> list[Node]:
        """Compare with earlier censuses, and return the nodes that grew to a new high by themselves.

        A look can fail by chance. So a skipped search for a line counts as a try only from the second time.
        """
        growing = self._growing(nodes)
        # These may matter before they are seen to grow.
        heavy = [
            n for n in nodes if n.tally.object_count >= _MANY_OBJECTS or n.tally.resources >= _MANY_RESOURCES
        ]
        for node in growing[:20] + heavy[-20:]:
            history = self._histories[node.key]
            is_due = history.tries < min(history.rises or 1, _MOST_TRIES) and (
                node in growing or not history.tries
            )
            if is_due and not history.found.is_certain and node.role != "garbage":
                history.tries += history.was_skipped or not skips_lines
                history.was_skipped |= skips_lines
                is_growing = history.rises > 0 or node.tally.resources >= _MANY_RESOURCES
                found = Found() if skips_lines else line_of_holder(node, is_growing, tree, code)
                history.found = found if found.place else history.found
        return growing

    def has_risen_again(self, node: Node) -> bool:
        """One rise without new entries is set-up, such as a model's gradients."""
        return node.key in self._histories and self._histories[node.key].rises > 1

    def of(self, key: str) -> Found:
        history = self._histories.get(key)
        return history.found if history else Found()

    def _growing(self, nodes: list[Node]) -> list[Node]:
        growing: list[tuple[float, Node]] = []
        by_children: dict[Node | None, float] = {}
        for node in reversed(nodes):
            tally, length = node.tally, length_of(node.thing, node.kind) or 0
            count = tally.resources + (length if node.role == "hooks" else 0)
            history = self._histories.pop(node.key, None) or _History(
                tally.total, count, length, node.members
            )
            self._histories[node.key] = history  # the most recent last
            noticeable = self._noticeable + (
                0.02 * history.total if tally.estimated and length <= history.length else 0
            )
            rise = max(tally.total - history.total, 0) + self._noticeable * max(count - history.count, 0)
            if node.members > history.members:  # it is the list around them that grows
                history.total, history.count = tally.total, count
            elif rise >= noticeable:
                if by_children.get(node, 0) < 0.7 * rise:
                    history.rises += 1 + (length > history.length)
                    growing.append((rise, node))
                by_children[node.parent] = max(by_children.get(node.parent, 0), rise)
                history.total, history.count = max(tally.total, history.total), max(count, history.count)
            history.length, history.members = length, node.members
        for key in list(self._histories)[:-_MOST_REMEMBERED]:
            del self._histories[key]
        return [node for _, node in sorted(growing, key=lambda pair: -pair[0])]
