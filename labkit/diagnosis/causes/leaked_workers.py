"""Child processes pile up: a loader's workers, or any others."""

import dataclasses

from labkit.diagnosis.account import Account
from labkit.diagnosis.fault import Fault, Wording
from labkit.diagnosis.ledger import Ledger

_NAMED = Wording(
    "Child processes pile up: {name} keeps them alive.",
    "There are {trend.amount:more process}, and memory rose by {growth:size}.",
    "A loader's workers live as long as their iterator. With `persistent_workers=True`, they live as long "
    "as their loader. Reuse one iterator or loader, or delete each one when you are done with it. If you "
    "use a `Pool`, close it. End any other child process, and wait for it.",
)
_UNNAMED = dataclasses.replace(
    _NAMED, title="Child processes pile up.", doubt="labkit found no variable that holds them."
)


def explain(account: Account, ledger: Ledger) -> Fault | None:
    return Fault(_NAMED if account.holding.name else _UNNAMED) if account.resource == "processes" else None
