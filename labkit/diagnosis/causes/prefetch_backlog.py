"""Work is produced faster than it is consumed."""

from labkit.diagnosis.account import Account
from labkit.diagnosis.fault import Fault, Wording
from labkit.diagnosis.ledger import Ledger

_WORDING = Wording(
    "{grows}: work waits in {name}, which is filled faster than it is emptied.",
    "The backlog reached {holding.total:size}.",
    "Make the producer wait: give a queue a `maxsize`. With a pool, wait for the oldest task when a few "
    "tasks are pending. Or add more consumers.",
)


def explain(account: Account, ledger: Ledger) -> Fault | None:
    return Fault(_WORDING) if account.holding.role == "queue" else None
