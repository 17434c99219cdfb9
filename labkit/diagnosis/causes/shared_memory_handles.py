"""Kept worker batches use up descriptors or shared memory."""

import dataclasses

from labkit.diagnosis import edits
from labkit.diagnosis.forecast import project
from labkit.diagnosis.leaks import Leak
from labkit.diagnosis.wording import leak_finding
from labkit.model.report import Finding
from labkit.model.trace import Trace
from labkit.model.units import format_size, plural


def explain(trace: Trace, leak: Leak) -> Finding | None:
    gained, holding = leak.gained, leak.holding
    if gained.handles < 10 or (
        gained.shared < 0.4 * (gained.tensors + gained.pinned) and gained.handles < 100
    ):
        return None
    method = "copy" if holding.array_count > holding.tensor_count / 2 else "clone"
    is_stored_bare = holding.object_count <= 2 * holding.tensor_count
    finding = leak_finding(
        trace,
        leak,
        "shared-memory-handles",
        "keeps tensors as they came from the workers",
        evidence=(
            f"It holds {plural(holding.handles, 'shared-memory segment')} ({format_size(holding.shared)}), "
            'each with an open file. That ends in "Too many open files" or a bus error.'
        ),
        fix=f"Keep only what you need of a batch, and take it out of shared memory with `.{method}()`.",
        edit=edits.call_on_stored(leak.place.source, method) if leak.place and is_stored_bare else None,
    )
    if (spare := leak.census.spare_descriptors) is None:
        return finding
    files = project(leak.rise, "descriptors", None, spare / gained.handles)
    memory = finding.forecast
    is_sooner = not memory or memory.seconds is None or (files.seconds or 0) < memory.seconds
    return dataclasses.replace(finding, forecast=files) if is_sooner else finding
