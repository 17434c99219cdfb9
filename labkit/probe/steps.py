"""Count steps, and waits for workers, without any call in the user's loop."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

from ..model.errors import LabkitWarning
from . import counters as slot
from .counters import Counters
from .gate import gate
from .imports import AfterImport

Function = Callable[..., Any]


class Patch:
    """A replaced attribute of a class or module, and the way back."""

    def __init__(self, owner: Any, name: str, replacement: Function) -> None:
        self._owner, self._name = owner, name
        self._original = vars(owner).get(name)
        self._replacement = functools.wraps(getattr(owner, name))(replacement)
        setattr(owner, name, self._replacement)

    def remove(self) -> None:
        if vars(self._owner).get(self._name) is not self._replacement:
            return  # someone has patched on top of it, and keeps their patch
        if self._original is None:
            delattr(self._owner, self._name)
        else:
            setattr(self._owner, self._name, self._original)


class StepHooks:
    """Hooks on torch that write to `counters`. They hold no reference to a user's object."""

    def __init__(self, counters: Counters) -> None:
        self.counters = counters
        self._hooks: list[Any] = []
        self._model_patch: Patch | None = None
        self._counts_seen: list[int] = []
        self._import = AfterImport("torch", self._install)

    def remove(self) -> None:
        self._import.cancel()
        self._stop_counting_model_calls()
        while self._hooks:
            self._hooks.pop().remove()

    def review(self) -> None:
        """Look for another root module if the one being counted is no longer called."""
        counts = self.counters.values[: slot.MODEL_CALLS + 1].tolist()
        if self._hooks and counts == self._counts_seen and max(counts[: slot.MODEL_CALLS]) < 2:
            self._await_root_module()
        self._counts_seen = counts

    def _install(self) -> None:
        try:
            self._hook_loaders()
            self._hook_training()
            self._await_root_module()
        except Exception as error:
            message = f"labkit cannot count steps with this PyTorch ({error!r}); it plots against time."
            warnings.warn(message, LabkitWarning, stacklevel=1)

    def _count(self, index: int) -> None:
        values = self.counters.values
        values[index] += 1
        if values[index] >= 2 and self._model_patch is not None:
            self._stop_counting_model_calls()

    def _hook_loaders(self) -> None:
        from torch.utils.data import dataloader
        from torch.utils.data._utils import worker

        any_iterator, worker_iterator = (
            dataloader._BaseDataLoaderIter,
            dataloader._MultiProcessingDataLoaderIter,
        )
        next_batch: Function = any_iterator.__next__
        get_data: Function = worker_iterator._get_data
        worker_loop: Function = worker._worker_loop

        def counted_next(iterator: Any) -> Any:
            batch = next_batch(iterator)
            self._count(slot.BATCHES)
            return batch

        def watched_get_data(iterator: Any) -> Any:
            self.counters.values[slot.AWAITED_PID] = _awaited_pid(iterator)
            try:
                return get_data(iterator)
            finally:
                self.counters.values[slot.AWAITED_PID] = 0
                self.counters.values[slot.DELIVERIES] += 1

        def numbered_worker_loop(*args: Any, **kwargs: Any) -> Any:
            arguments = inspect.signature(worker_loop).bind(*args, **kwargs).arguments
            self.counters.values[slot.WORKER_NUMBER] = arguments.get("worker_id", -1) + 1
            return worker_loop(*args, **kwargs)

        self._hooks.append(Patch(any_iterator, "__next__", counted_next))
        self._hooks.append(Patch(worker_iterator, "_get_data", watched_get_data))
        self._hooks.append(Patch(worker, "_worker_loop", numbered_worker_loop))

    def _hook_training(self) -> None:
        import torch
        from torch.optim.optimizer import register_optimizer_step_post_hook

        backward, is_compiling = torch.autograd.backward, torch.compiler.is_compiling

        def counted_backward(*args: Any, **kwargs: Any) -> None:
            if not is_compiling():
                gate.wait()  # a thread other than the main one is stopped only here
            backward(*args, **kwargs)
            if not is_compiling():
                self._count(slot.BACKWARD_CALLS)

        def after_optimizer_step(*_: Any) -> None:
            if not is_compiling():
                self._count(slot.OPTIMIZER_STEPS)

        self._hooks.append(Patch(torch.autograd, "backward", counted_backward))
        self._hooks.append(register_optimizer_step_post_hook(after_optimizer_step))

    def _await_root_module(self) -> None:
        # A lasting hook on every module is slow and exhausts torch.compile, and one on the root would
        # end up in its checkpoints. So catch a single call, and then patch only that module's class.
        import torch

        self._stop_counting_model_calls()
        call = torch.nn.Module.__call__

        def first_call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not torch.compiler.is_compiling() and self._model_patch is not None and _is_outermost_call():
                self._count_calls_of(type(module), id(module))
                self.counters.values[slot.MODEL_CALLS] += 1
            return call(module, *args, **kwargs)

        self._model_patch = Patch(torch.nn.Module, "__call__", first_call)

    def _count_calls_of(self, kind: type, identity: int) -> None:
        import torch

        self._stop_counting_model_calls()
        call: Function = kind.__call__

        def counted_call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not torch.compiler.is_compiling() and id(module) == identity:
                self.counters.values[slot.MODEL_CALLS] += 1
            return call(module, *args, **kwargs)

        self._model_patch = Patch(kind, "__call__", counted_call)

    def _stop_counting_model_calls(self) -> None:
        patch, self._model_patch = self._model_patch, None
        if patch is not None:
            patch.remove()


def _is_outermost_call() -> bool:
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "_call_impl":
        frame = frame.f_back
    return frame is None


def _awaited_pid(iterator: Any) -> int:
    try:
        task = iterator._task_info.get(iterator._rcvd_idx)
        return int(iterator._workers[task[0] if task else 0].pid)
    except (AttributeError, LookupError, TypeError):  # these are PyTorch's private fields
        return 0
