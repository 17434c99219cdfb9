"""Something grows inside each worker."""

from labkit.diagnosis import policy
from labkit.diagnosis.account import Account
from labkit.diagnosis.fault import Fault, Wording
from labkit.diagnosis.ledger import Ledger

_NAMED = Wording(
    "{grows}: {name} keeps what the worker has loaded.",
    "The job has {workers:worker}, and each holds {holding.total:size} in this variable.",
    "Every worker fills its own copy. Do not keep samples, or limit how many you keep. To decode each "
    "sample only once, decode before training and share the result with `labkit.SharedList`.",
    "01_worker_list_leak",
)
_UNNAMED = Wording(
    "{grows}, and labkit cannot tell what holds the memory.",
    "The job has {workers:worker}, and each allocated {growth:size} of new memory.",
    "Look for anything that `__getitem__` keeps, or opens and does not close. This can also happen inside a "
    "decoder library. `persistent_workers=False` gives the memory back after each epoch.",
    "01_worker_list_leak",
    "labkit found no variable that holds it.",
)


def explain(account: Account, ledger: Ledger) -> Fault | None:
    if not account.is_worker or account.resource != "memory":
        return None
    if account.owner == "holder":
        return Fault(_NAMED)
    # Workers are alike, and only a few of them get looks.
    is_named = any(other.is_worker and other.owner == "holder" for other in ledger.accounts)
    is_steady = account.trend.rises >= policy.STEADY_RISES
    return Fault(_UNNAMED) if account.owner == "unattributed" and is_steady and not is_named else None
