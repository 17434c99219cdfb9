"""Something grows inside each worker."""

from labkit.diagnosis import policy
from labkit.diagnosis.account import Account
from labkit.diagnosis.fault import Fault, Text
from labkit.diagnosis.ledger import Ledger

_NAMED = Text(
    "{grows}: {name} keeps what the worker has loaded.",
    "With {workers:worker}, each holds {holding.total:size} in it.",
    "Every worker fills a copy of its own. Do not keep samples, or bound what is kept; "
    "to decode only once, do it before training and share the result with `labkit.SharedList`.",
    "01_worker_list_leak",
)
_UNNAMED = Text(
    "{grows}, holder unknown.",
    "With {workers:worker}, each allocated {growth:size} of new memory.",
    "Look for what `__getitem__` keeps or opens without closing, also inside a decoder library. "
    "`persistent_workers=False` gives the memory back after each epoch.",
    "01_worker_list_leak",
    "No variable was seen to hold it.",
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
