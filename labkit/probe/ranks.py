"""This process's place in a torch.distributed job."""

import contextlib
import os
import sys
from typing import Any


def rank_and_world_size() -> tuple[int, int] | tuple[()]:
    """Empty unless the job has several ranks. Until they connect, the launcher's variables tell."""
    try:
        group = _default_group()
        rank, size = (group.rank(), group.size()) if group else (os.environ["RANK"], os.environ["WORLD_SIZE"])
        return (int(rank), int(size)) if 0 <= int(rank) < int(size) > 1 else ()
    except (KeyError, ValueError):
        return ()


def collectives_begun() -> int | None:
    """How many collectives this rank has entered. NCCL returns at once, so a stack cannot show that."""
    with contextlib.suppress(AttributeError, RuntimeError):  # no group, or a backend that does not count
        return int(_default_group()._get_sequence_number_for_group())
    return None


def _default_group() -> Any:
    world = getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)
    return world and world.default_pg
