"""Tell from the start of a file how its records are arranged, or that it is not JSON."""

import enum
import json
import re

from labkit.data.records.values import WHITESPACE, name_notation, values_on_line

HOW_TO_PACK_ROWS = (
    "To pack the rows of another format, read them in Python, as in "
    'labkit.pack(csv.DictReader(open("table.csv", newline=""), delimiter=","), "store.arrow").'
)

_JSON_LINES_NAME = re.compile(r"\.(jsonl|jsonlines|ndjson)(\.gz|\.gzip)?$", re.IGNORECASE)
_PRETTY_PRINTED_VALUE = re.compile(r"\n[{[]\n[ \t]")
# Inside a larger value, a comma or a closing bracket would have to follow such a line.
_TOP_LEVEL_LINE = re.compile(r"^[{[].*[]}](?=[ \t]*\n(?!\s*[],}]))", re.MULTILINE)
_BRACKETS = ("[", "{")


class Structure(enum.Enum):
    LINES = enum.auto()  # no record spans lines, so reading can continue after a bad line
    VALUES = enum.auto()  # each top-level value is a record
    ARRAY = enum.auto()  # each element is a record


def find_structure(head: str, path: str, is_whole_file: bool) -> Structure | None:
    """Returns None if the file is not JSON."""
    head = head.strip(WHITESPACE)
    first, _, rest = head.partition("\n")
    is_named_jsonl, starts_with_bracket = bool(_JSON_LINES_NAME.search(path)), head.startswith(_BRACKETS)
    if not rest:
        if starts_with_bracket:
            return Structure.LINES if is_named_jsonl else _array_or_values(head)
        return Structure.LINES if not is_whole_file or _is_valid_line(first) else None
    if _is_valid_line(first):
        return Structure.VALUES if _PRETTY_PRINTED_VALUE.search(head) else Structure.LINES
    end = _end_of_first_value(head)
    if first.rstrip() in _BRACKETS or end > len(first):
        return _array_or_values(head)
    # The first value is damaged, or longer than `head`. The other lines show whether this is JSON Lines.
    if any(_is_valid_line(line[0]) for line in _TOP_LEVEL_LINE.finditer(head + "\n" * is_whole_file)):
        return Structure.LINES
    if starts_with_bracket:
        return None if end else _array_or_values(head)
    return Structure.LINES if is_named_jsonl and _is_valid_line(rest.lstrip().partition("\n")[0]) else None


def describe_not_json(head: str, path: str) -> str:
    start = head.lstrip(WHITESPACE)[:40].partition("\n")[0]
    repair = f" ({notation}). Repair that if the rest is JSON" if (notation := name_notation(start)) else ""
    return (
        f"{path} is not JSON or JSON Lines, plain or gzipped: it starts with {start!r}{repair}. "
        + HOW_TO_PACK_ROWS
    )


def _array_or_values(head: str) -> Structure:
    if not head.startswith("["):
        return Structure.VALUES
    end = _end_of_first_value(head)
    following = head[end:].lstrip(WHITESPACE).partition("\n")[0] if end else ""
    is_another_value = following.startswith(_BRACKETS) or (following and _is_valid_line(following))
    return Structure.VALUES if is_another_value else Structure.ARRAY


def _end_of_first_value(head: str) -> int:
    """Returns 0 if `head` does not start with a complete value."""
    try:
        return json.JSONDecoder().raw_decode(head)[1]
    except (ValueError, RecursionError):
        return 0


def _is_valid_line(line: str) -> bool:
    try:
        values_on_line(line)
    except json.JSONDecodeError:
        return False
    except ValueError:  # JSON that exceeds a limit, which the reader reports with its line
        pass
    return True
