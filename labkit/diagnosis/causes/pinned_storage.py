"""Small views keep large storages."""

from labkit.diagnosis import edits
from labkit.diagnosis.account import Account
from labkit.diagnosis.fault import Fault, Wording
from labkit.diagnosis.ledger import Ledger

_WORDING = Wording(
    "{grows}: {name} keeps slices, and each slice keeps the whole tensor that it was cut from.",
    "It holds {holding.tensor_count:view} ({holding.tensors:size} in all). They keep another "
    "{holding.pinned:size} of storage alive.",
    "Store a copy of the slice: `.clone()` for a tensor, `.copy()` for an array. `.detach()` and `.numpy()` "
    "do not make a copy. On the CPU, many small copies can leave gaps in memory that cannot be reused. "
    "To avoid that, write them into one tensor that you allocate before the loop.",
    "04_appended_gpu_tensors",
)


def explain(account: Account, ledger: Ledger) -> Fault | None:
    if not account.is_pinned:
        return None
    may_fragment = not account.device and account.holding.tensor_count > account.holding.array_count
    cures = account.gained.tensors < ledger.large / 2 and not may_fragment
    edit = edits.change_stored(
        account.holding, lambda item: edits.copy_of(item) * item.is_slice, ("source-changed",), cures
    )
    return Fault(_WORDING, edit)
