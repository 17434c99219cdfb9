"""Child processes pile up: a loader's workers, or any others."""

import dataclasses

from labkit.diagnosis.account import Account
from labkit.diagnosis.fault import Fault, Text
from labkit.diagnosis.ledger import Ledger

_NAMED = Text(
    "Child processes pile up: {name} keeps them alive.",
    "There are {trend.amount:more process}, and memory rose by {growth:size}.",
    "A loader's workers live as long as their iterator, or with `persistent_workers=True` their loader. "
    "Reuse one, or drop each when it is done. Close a `Pool`, and end any other process and wait for it.",
)
_UNNAMED = dataclasses.replace(
    _NAMED, title="Child processes pile up.", doubt="No variable was seen to hold them."
)


def explain(account: Account, ledger: Ledger) -> Fault | None:
    return Fault(_NAMED if account.holding.name else _UNNAMED) if account.resource == "processes" else None
