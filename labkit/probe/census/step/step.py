"""Questions about the running step: what it has recorded, who made that, and what will follow."""

import ast
import collections
import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from ....model.frame import Frame
from ....model.shortage import Backward, Computation, Placed, Value
from .. import buffers
from ..job_code import JobCode
from ..tree import Node
from .calls import Call
from .flow import Action, called_name, calls_in, runs_backward
from .lines import line_that_calls, line_that_sets
from .models import Models, Module
from .saved import saved_in_graphs
from .values import Values


class Step:
    def __init__(self, calls: list[Call], values: Values, models: Models, code: JobCode) -> None:
        self._calls, self._values, self._models, self._code = calls, values, models, code
        forwards = [index for index, call in enumerate(calls) if call.function == "_wrapped_call_impl"]
        selves = (id(calls[index].variables.get("self")) for index in forwards)
        self.running = [models.by_id[identity] for identity in selves if identity in models.by_id]
        self._outside = calls[: forwards[0]] if forwards else calls  # of any forward pass
        self.recorded = 0
        self.by_module: collections.Counter[Module] = collections.Counter()
        self.by_untrained: collections.Counter[Module] = collections.Counter()

    def weigh(self, nodes: list[Node]) -> list[tuple[Any, Value]]:
        """Each buffer once, under the name that sees most of it. Also adds up what autograd has recorded."""
        values, found, graphed = self._values, {}, []
        named = [node for node in nodes if node.kind.form in ("tensor", "array") and not node.is_in_optimizer]
        for node in sorted(named, key=lambda node: -values.size(node.thing)):
            has_graph = node.kind.form == "tensor" and buffers.tensor_field(node.thing, "grad_fn") is not None
            graphed += [node.thing] * has_graph
            views, value = values.views(node.thing), values.describe(node.thing, node.name)
            if (
                value
                and views
                and views[0].buffer not in found
                and views[0].buffer not in self._models.by_buffer
            ):
                found[views[0].buffer] = node.thing, dataclasses.replace(value, function=node.scope.function)
                self.recorded += value.bytes * has_graph
        inputs = {buffer for buffer, (thing, _) in found.items() if not any(thing is one for one in graphed)}
        counted: set[int] = set()
        for saved in saved_in_graphs(graphed, self._models):
            views, value = values.views(saved.tensor), values.describe(saved.tensor)
            if not (value and views) or views[0].buffer in counted or views[0].buffer in inputs:
                continue
            counted.add(views[0].buffer)
            size = sum(view.size for view in views)
            if views[0].buffer not in found:
                found[views[0].buffer] = None, dataclasses.replace(value, saved_by=saved.operation)
                self.recorded += size
            if saved.module:
                self.by_module[saved.module] += size
                self.by_untrained[saved.module.root] += size * saved.is_for_untrained
        return list(found.values())

    def heaviest(self, sizes: Mapping[Module, int], whole: bool = False) -> Placed | None:
        """The same layer of each block counts as one, such as `blocks[*].attention`."""
        groups = collections.defaultdict(list)
        for module in sizes:
            groups[re.sub(r"\[\d+\]", "[*]", module.name)].append(module)
        name = max(groups, key=lambda name: sum(sizes[module] for module in groups[name]), default="")
        if not (size := sum(sizes[module] for module in groups[name])):
            return None
        first, *others = groups[name]
        place = None if whole else line_that_calls(first, self._code)
        return Placed(
            name if others else first.name, size, first.kind.name, place or self._call_of(first.root)
        )

    def placed(self, model: Module, size: int) -> Placed:
        return Placed(model.name, size, model.kind.name, line_that_sets(model.name, self._code))

    def is_in_eval_mode(self) -> bool:
        models = self.running[:1] or [root for root in self._models.roots if root.parameters]
        return bool(models) and not any(model.is_training for model in models)

    def model_call(self) -> tuple[Call, Action | None] | None:
        """The user's statement that runs the model, or has just run it."""
        own = [call for call in self._outside if call.is_user]
        if self.running and self.running[0].root.parameters and own:
            return own[-1], own[-1].flow.current
        return self._latest_use([root for root in self._models.roots if root.parameters])

    def maker(self, thing: Any) -> Computation | None:
        for call in (call for call in self._calls if call.is_user and thing is not None):
            names = {name for name, value in call.variables.items() if value is thing}
            actions = [*call.flow.before, *filter(None, [call.flow.current])]
            if setters := [action for action in actions if action.writes & names]:
                earlier = [action for action in setters if action is not call.flow.current] or setters
                return call.computation(earlier[-1], self._values)
        return None

    def backward(self) -> Backward:
        statements = [one for file in self._code.files for one in self._code.sources.of(file)]
        trainers = {one.function_name for one in statements if any(map(runs_backward, one.calls))} - {""}
        calls = self._outside
        if calls is self._calls:  # no module is running
            calls = calls[: max((index + 1 for index, call in enumerate(calls) if call.is_user), default=0)]
            found = self.model_call() if self.by_module else None
            if found and found[1]:  # the graph that is alive was made there
                calls = [*calls[: calls.index(found[0])], found[0].at(found[1])]
        for call in reversed(calls):
            is_expression = call.function.startswith("<") and call.function != "<module>"  # a comprehension
            fate = "returned" if is_expression else call.flow.fate_of_result(trainers)
            if fate != "returned":
                return fate
        return "unknown"

    def _call_of(self, model: Module) -> Frame | None:
        found = self._latest_use([model])
        return found[0].place(found[1]) if found else None

    def _latest_use(self, models: list[Module]) -> tuple[Call, Action] | None:
        """The user's latest statement so far that calls one of them."""
        for call in (call for call in reversed(self._calls) if call.is_user and call.flow.current):
            for action in reversed([*call.flow.before, *filter(None, [call.flow.current])]):
                read = call.objects_read(action)
                called = [
                    read.get(ast.unparse(one.func)) for one in calls_in(action.node) if called_name(one)
                ]
                if any(thing is model.thing for thing in called for model in models):
                    return call, action
        return None
