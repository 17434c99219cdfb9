"""One census, cut into rows that a person can act on."""

import collections
import pickle

from ...model.holdings import Holder
from ..source import ipython_shell
from ..throwaway import run_in_copy, with_retries
from .graphs import GraphScale
from .kinds import Kinds
from .modules import Modules
from .roots import job_stacks, root_groups
from .taker import weigh_tree, without_subclasses
from .tally import Tally
from .tree import Node

_WORTH_A_ROW = 0.05  # of the variable that it is part of
_CLEAR_OUTPUTS = "`%reset -f out`"
_CLEAR_TRACEBACK = "`labkit.holders().clear_traceback()`"


def find_holders() -> list[Holder]:
    rows: list[Holder] = pickle.loads(with_retries(lambda: run_in_copy(lambda: pickle.dumps(_rows()))))
    return rows


def _rows() -> list[Holder]:
    with without_subclasses():
        modules = Modules()
        modules.catch_up()
        tree, _ = weigh_tree(root_groups(job_stacks(), modules), Kinds(), GraphScale(), modules)
        outputs = _cell_outputs()
        listed: dict[Node | None, Tally] = collections.defaultdict(Tally)
        rows = []
        for node in reversed(tree.nodes):
            own = Tally()
            own.add(node.tally)
            own.add(listed[node], -1)
            is_row = _weight(own) >= 1 and (node.parent is None or _stands_out(node, own))
            listed[node.parent].add(node.tally if is_row else listed[node])
            if is_row:
                rows.append(_row(node, own, outputs))
        return sorted(rows, key=lambda row: -row.total)


def _stands_out(node: Node, own: Tally) -> bool:
    line = [node]
    while line[-1].parent:
        line.append(line[-1].parent)
    root, parent = line[-1], line[1]
    if root.name == "Out":
        return parent is root
    if root.scope.key == "interpreter" or any(outer.role == "optimizer" for outer in line[1:]):
        return False
    if any(outer.kind.form in ("list", "tuple") for outer in line[1:]):
        return False
    # A model is one row, apart from what it keeps besides its parameters.
    is_in_model = any(outer.kind.trait == "module" for outer in line[1:])
    weight = _weight(own) - (own.parameters + own.gradients if is_in_model else 0)
    return weight >= _WORTH_A_ROW * _weight(root.tally)


def _row(node: Node, own: Tally, outputs: dict[int, str]) -> Holder:
    release = ""
    if node.scope.key == "interpreter":
        release = _CLEAR_TRACEBACK if node.name.startswith("sys.") else _CLEAR_OUTPUTS
    elif id(node.thing) in outputs:
        release = f"`del` is not enough: `{outputs[id(node.thing)]}` has it too, so also {_CLEAR_OUTPUTS}"
    figures = (
        round(figure) for figure in (own.tensor_count, own.tensors, own.pinned, own.graph, own.on_device)
    )
    count, tensors, pinned, graph, on_device = figures
    return Holder(
        node.name, node.scope.function, count, tensors, pinned, graph, on_device, own.estimated > 0, release
    )


def _cell_outputs() -> dict[int, str]:
    shell = ipython_shell()
    history = shell.history_manager.output_hist if shell else {}
    return {id(value): f"Out[{number}]" for number, value in history.items()}


def _weight(tally: Tally) -> float:
    return tally.tensors + tally.pinned + tally.graph
