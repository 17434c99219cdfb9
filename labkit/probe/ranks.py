"""This process's place in a torch.distributed job."""

import contextlib
import os
import sys
from typing import Any

from ..model.trace import GroupCount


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


def subgroup_counts() -> tuple[GroupCount, ...]:
    """The same for each other group that it is in. A group has the same name on all its ranks."""
    counts = []
    for group, name in list(_world().pg_names.items()) if _default_group() else ():
        with contextlib.suppress(AttributeError, RuntimeError):
            if group is not _default_group():
                counts.append(GroupCount(str(name), int(group._get_sequence_number_for_group())))
    return tuple(counts)


def _default_group() -> Any:
    return _world() and _world().default_pg


def _world() -> Any:
    return getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)
