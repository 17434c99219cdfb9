"""Share bytes among the ranks of a torch.distributed job that run on one machine."""

import os
import pickle
import secrets
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from labkit.data._shared_bytes import SharedBytes

Extra = TypeVar("Extra")


def build_once_per_node(
    build: Callable[[], tuple[SharedBytes, Extra]], group: Any
) -> tuple[SharedBytes, Extra]:
    """Each node's first rank calls `build`, and the others map its bytes. A failure raises on every rank."""
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        if int(os.environ.get("WORLD_SIZE") or 1) > 1:
            raise RuntimeError("Call torch.distributed.init_process_group() before SharedList.per_node().")
        return build()

    def on_every_rank(task: Callable[[], Any]) -> list[Any]:
        failure = None
        try:
            answer = None, task()
        except Exception as error:  # the others would wait for this rank until their timeout
            failure, answer = error, (f"{type(error).__name__}: {error}", None)  # type: ignore[assignment]
        answers: list[Any] = [None] * distributed.get_world_size(group)
        distributed.all_gather_object(answers, answer, group)
        if failure:
            raise failure
        for other, (message, _) in enumerate(answers):
            if message:
                raise RuntimeError(f"Rank {other} could not build or open the SharedList: {message}")
        return [value for _, value in answers]

    rank, nodes = distributed.get_rank(group), on_every_rank(_node_identity)
    builder = nodes.index(nodes[rank])
    result: list[tuple[SharedBytes, Extra]] = []

    def build_and_export() -> tuple[bytes | str, bytes] | None:
        if rank != builder:
            return None
        result.append(build())
        return result[0][0].export(), pickle.dumps(result[0][1])

    def open_exported() -> None:
        if rank != builder:
            result.append((SharedBytes.open_exported(exported), pickle.loads(extra)))

    exported, extra = on_every_rank(build_and_export)[builder]
    on_every_rank(open_exported)  # the builder must keep its descriptor until all have opened it
    return result[0]


def _node_identity() -> str:
    """Equal for processes that can open each other's descriptors. It differs between containers."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return f"{boot} {os.readlink('/proc/self/ns/pid')} {os.geteuid()}"
    except OSError:
        return secrets.token_hex()  # no /proc, so each rank builds its own
