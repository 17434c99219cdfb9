"""Threads pile up, with all that their variables hold."""

from labkit.diagnosis.account import Account
from labkit.diagnosis.fault import Fault, Wording
from labkit.diagnosis.ledger import Ledger

_WORDING = Wording(
    "Threads pile up: {name} has more and more threads that never end.",
    "{holding.threads:thread} are alive, and keep {holding.total:size}.",
    "Start one thread and reuse it, or make each one end: tell it to stop, read any result that it is "
    "waiting to send, and `join()` it. Shut down an executor when you are done with it.",
)


def explain(account: Account, ledger: Ledger) -> Fault | None:
    # Each loader that is left alive has threads too.
    if account.resource != "threads" or any(
        one.resource == "processes" for one in ledger.leaks_beside(account)
    ):
        return None
    # A variable may hold the threads that are also counted by their function.
    groups = [one for one in ledger.leaks_beside(account) if one.holding.role == "threads"]
    return Fault(_WORDING, part_of=groups[0] if groups and account.holding.role != "threads" else None)
