"""Find what is held twice: a copy of a model's weights, and the last step's values."""

import collections
from typing import Any

from ....model.shortage import Placed
from ..job_code import JobCode
from ..kinds import Kinds
from ..tree import Node
from .calls import Call
from .lines import line_that_sets
from .models import Models
from .values import Values, shape_and_dtype

_MOST_ENTRIES = 10_000
_MOST_DEPTH = 4  # a checkpoint's "optimizer", its "state", a number, and a tensor's name


def copy_of_model(
    nodes: list[Node], models: Models, values: Values, kinds: Kinds, code: JobCode
) -> Placed | None:
    """The variable whose dicts hold most tensors that have a parameter's shape and memory of their own."""
    shapes = {shape_and_dtype(one, "tensor")[0] for root in models.roots for one in root.parameters}
    sizes: collections.Counter[Node] = collections.Counter()
    seen = set(models.by_buffer)
    for node in nodes:
        if node.kind.form == "dict" and not node.is_in_optimizer:
            for tensor in _tensors_in(node.thing, kinds, _MOST_DEPTH):
                views = values.views(tensor)
                if views and views[0].buffer not in seen and shape_and_dtype(tensor, "tensor")[0] in shapes:
                    seen.add(views[0].buffer)
                    sizes[node] += min(values.size(tensor), max(values.held_by(node) - sizes[node], 0))
    for node, size in sizes.most_common(1):
        return Placed(node.name, size, node.kind.name, line_that_sets(node.name, code)) if size else None
    return None


def outdated_variables(calls: list[Call], values: Values) -> tuple[Placed, ...]:
    found = []
    for call in calls:
        for name, action in call.flow.outdated_names().items():
            node = values.nodes.get(id(call.variables.get(name, call)))
            may_be_read = name in call.shared_names and action is not call.flow.current
            if node and node.path == (name,) and not may_be_read and values.held_by(node):
                found.append(Placed(name, values.held_by(node), node.kind.name, call.place(action)))
    return tuple(sorted(found, key=lambda placed: -placed.bytes)[:4])


def _tensors_in(table: Any, kinds: Kinds, depth: int) -> list[Any]:
    entries = list(dict.values(table)) if depth and dict.__len__(table) <= _MOST_ENTRIES else []
    inner = [entry for entry in entries if kinds.of(entry).form == "dict"]
    own = [entry for entry in entries if kinds.of(entry).form == "tensor"]
    return own + [tensor for entry in inner for tensor in _tensors_in(entry, kinds, depth - 1)]
