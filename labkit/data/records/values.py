"""Convert one record to the compact UTF-8 JSON that a store holds, and back.

msgspec is several times as fast as `json`, but refuses NaN, Infinity and lone surrogates.
"""

import json
import re
from typing import Any

import msgspec

MAX_CHARACTERS = 64_000_000
MAX_NESTING = 200
TOO_LARGE = f"the record is larger than the limit of {MAX_CHARACTERS // 10**6} MB"
TOO_DEEP = f"the record is nested deeper than the limit of {MAX_NESTING} levels"

WHITESPACE = " \t\n\ufeff"  # files that were joined keep their byte-order marks
# A tab between two values means a table.
_NEXT_CONTAINER = re.compile(r"[ \ufeff]*(?=[{[])")

parse_with_msgspec = msgspec.json.Decoder().decode
_write_with_msgspec = msgspec.json.Encoder().encode


def compact(text: str) -> bytes:
    """Raises ValueError unless `text` is one JSON value within the limits."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(TOO_LARGE)
    try:
        try:
            value = parse_with_msgspec(text)
        except msgspec.DecodeError:
            return serialize(json.loads(text))
        _check_nesting(value, text)
        return _write_with_msgspec(value)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None


def values_on_line(line: str) -> list[Any]:
    """Only objects and arrays may share a line. Otherwise `007` would be read as 0, 0 and 7."""
    if len(line) > MAX_CHARACTERS:
        raise ValueError(TOO_LARGE)
    values: list[Any] = []
    line = line.rstrip(WHITESPACE)
    position, decode = len(line) - len(line.lstrip(WHITESPACE)), json.JSONDecoder().raw_decode
    while position < len(line):
        if values:
            gap = _NEXT_CONTAINER.match(line, position)
            if not (gap and isinstance(values[-1], dict | list)):
                raise json.JSONDecodeError("Extra data", line, position)
            position = gap.end()
        try:
            value, position = decode(line, position)
        except RecursionError:
            raise ValueError(TOO_DEEP) from None
        values.append(value)
    return values


def serialize(value: Any) -> bytes:
    try:
        text = _dump(value)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    if len(text) > MAX_CHARACTERS:
        raise ValueError(TOO_LARGE)
    _check_nesting(value, text)
    return text.encode(errors="backslashreplace")  # a lone surrogate becomes its JSON escape


def explain(error: json.JSONDecodeError) -> str:
    before = error.doc[max(error.pos - 200, 0) : error.pos].rstrip()
    after = error.doc[error.pos : error.pos + 5]
    if before.endswith(",") and after.startswith(("]", "}")):
        return "JSON allows no comma before a closing bracket"
    return name_notation(after) or f"this is not JSON ({error.msg.removesuffix(' at')})"


def name_notation(text: str) -> str | None:
    """Names what `text` starts with, if that is often found in files that are almost JSON."""
    if text.startswith("```"):
        return "this is a Markdown fence, not JSON"
    if text.startswith(("#", "//", "/*")):
        return "this is a comment, which JSON does not have"
    if text.startswith(("'", "True", "False", "None")):
        return "this is Python's notation, not JSON; write it with json.dumps"
    return None


def _as_plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's arrays and numbers
        return value.tolist()
    raise TypeError(f"{type(value).__name__} is not a JSON type")


_dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_as_plain).encode


def _check_nesting(value: Any, text: str) -> None:
    if text.count("[") + text.count("{") <= MAX_NESTING:
        return
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, dict | list | tuple)]
        if not containers:
            return
        level = [
            inner for item in containers for inner in (item.values() if isinstance(item, dict) else item)
        ]
    raise ValueError(TOO_DEEP)
