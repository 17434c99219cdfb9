"""Hooks are registered again and again."""

from labkit.diagnosis.account import Account
from labkit.diagnosis.fault import Fault, Wording
from labkit.diagnosis.ledger import Ledger

_WORDING = Wording(
    "{grows}: {name} gains hooks that are never removed.",
    "{holding.length:hook} run on every call, and keep {holding.total:size}.",
    "Register the hook once, outside the loop. Or keep the handle that you get when you register it, "
    "and call its `remove()` when you are done.",
)


def explain(account: Account, ledger: Ledger) -> Fault | None:
    if account.holding.role == "hooks":
        return Fault(_WORDING)
    place = account.holding.place  # what the hooks store is part of the same fault
    hooks = [
        one for one in ledger.leaks_beside(account) if place and one.holding.hook == place.function != ""
    ]
    return Fault(_WORDING, part_of=hooks[0]) if hooks else None
