"""What a cause says about an account."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from labkit.diagnosis.account import Account
from labkit.diagnosis.edits import Edit
from labkit.model.frame import Frame


@dataclass(frozen=True)
class Wording:
    """Templates, which `messages.py` fills in and no logic reads."""

    title: str
    evidence: str
    fix: str
    lesson: str = "07_diagnose_your_own"
    doubt: str = ""


@dataclass(frozen=True)
class Fault:
    wording: Wording
    edit: Edit | None = None
    facts: Mapping[str, object] = field(default_factory=dict)  # more names for the templates
    place: Frame | None = None  # if it is not the holder's line
    part_of: Account | None = None  # the account whose fault makes this one grow
