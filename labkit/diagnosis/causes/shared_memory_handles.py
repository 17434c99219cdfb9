"""Kept worker batches use up descriptors or shared memory."""

from labkit.diagnosis import edits, policy
from labkit.diagnosis.account import Account
from labkit.diagnosis.fault import Fault, Wording
from labkit.diagnosis.ledger import Ledger

_WORDING = Wording(
    "{grows}: {name} keeps tensors that are still in the workers' shared memory.",
    "It holds {holding.handles:shared-memory segment} ({holding.shared:size}), each with an open file. "
    'This leads to the error "Too many open files", or to a bus error.',
    "Keep only the part of a batch that you need, and copy it out of shared memory: `.clone()` for a tensor, "
    "`.copy()` for an array.",
)


def explain(account: Account, ledger: Ledger) -> Fault | None:
    gained = account.gained
    is_mostly_shared = gained.shared > (1 - policy.MOST) * (gained.tensors + gained.pinned)
    if gained.handles < (policy.MANY / 4 if is_mostly_shared else 2 * policy.MANY):
        return None
    cures = gained.tensors < ledger.large / 2
    edit = edits.change_stored(
        account.holding,
        lambda item: edits.copy_of(item) * item.is_shared,
        ("source-changed", "changed"),
        cures,
    )
    return Fault(_WORDING, edit)
