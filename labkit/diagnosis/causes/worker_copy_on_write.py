"""Forked workers copy Python objects by reading them."""

import dataclasses

from labkit.diagnosis import edits, policy
from labkit.diagnosis.account import Account
from labkit.diagnosis.fault import Fault, Wording
from labkit.diagnosis.ledger import Ledger

_IN_DATASET = Wording(
    "Workers copy `{holding.name}` by reading it.",
    "It consists of {holding.object_count:Python object} ({holding.objects:size}). Reading an object writes "
    "to its reference count, and that makes the worker copy the memory page. The job has {workers:worker}, "
    "and each has copied {growth:size}.",
    "Keep all the items in one buffer, not as separate objects: use a `labkit.SharedList` or a NumPy array.",
    "01_worker_list_leak",
)
_ELSEWHERE = dataclasses.replace(
    _IN_DATASET,
    doubt=(
        "This is the largest collection of objects, but it is not in a Dataset, so the workers may be "
        "reading something else."
    ),
)
_FROM_OUTSIDE = dataclasses.replace(
    _IN_DATASET,
    title="Workers copy the parent's memory by reading it.",
    evidence="The job has {workers:worker}, and each has copied {growth:size}.",
)


def explain(account: Account, ledger: Ledger) -> Fault | None:
    holding, trace = account.holding, ledger.trace
    if account.owner != "copied":
        return None
    edit = edits.as_shared_list(holding) if any(census.has_labkit for census in trace.censuses) else None
    if holding.role == "dataset":
        return Fault(_IN_DATASET, edit)
    is_steady = account.trend.rises >= policy.REBUILDS
    if account.growth < policy.WORKER_START_UP_BYTES * (policy.MOST if is_steady else 1):
        return None
    return Fault(_ELSEWHERE) if holding.name else Fault(_FROM_OUTSIDE) if trace.watched_from_outside else None
