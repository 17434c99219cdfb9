"""One record as the compact UTF-8 JSON that a store holds, and back.

msgspec is several times as fast as `json`, but refuses NaN, Infinity and lone surrogates.
"""

import json
from typing import Any

import msgspec

MOST_CHARACTERS = 64_000_000
MOST_NESTING = 200
TOO_LARGE = f"the record is larger than the limit of {MOST_CHARACTERS // 10**6} MB"
TOO_DEEP = f"the record is nested deeper than the limit of {MOST_NESTING} levels"

parse_quickly = msgspec.json.Decoder().decode
_write_quickly = msgspec.json.Encoder().encode


def compact(text: str) -> bytes:
    """Raises ValueError unless `text` is one JSON value within the limits."""
    if len(text) > MOST_CHARACTERS:
        raise ValueError(TOO_LARGE)
    try:
        try:
            value = parse_quickly(text)
        except msgspec.DecodeError:
            return serialize(json.loads(text))
        _check_nesting(value, text)
        return _write_quickly(value)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None


def serialize(value: Any) -> bytes:
    try:
        text = _dump(value)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    if len(text) > MOST_CHARACTERS:
        raise ValueError(TOO_LARGE)
    _check_nesting(value, text)
    return text.encode(errors="backslashreplace")  # a lone surrogate becomes its JSON escape


def explain(error: json.JSONDecodeError) -> str:
    before, after = (
        error.doc[max(error.pos - 200, 0) : error.pos].rstrip(),
        error.doc[error.pos : error.pos + 5],
    )
    if after.startswith("```"):
        return "this is a Markdown fence, not JSON"
    if after.startswith(("#", "//", "/*")):
        return "this is a comment, which JSON does not have"
    if after.startswith(("'", "True", "False", "None")):
        return "this is Python's notation, not JSON; write it with json.dumps"
    if before.endswith(",") and after.startswith(("]", "}")):
        return "JSON allows no comma before a closing bracket"
    return f"this is not JSON ({error.msg.removesuffix(' at')})"


def _as_plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's arrays and numbers
        return value.tolist()
    raise TypeError(f"{type(value).__name__} is not a JSON type")


_dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_as_plain).encode


def _check_nesting(value: Any, text: str) -> None:
    if text.count("[") + text.count("{") <= MOST_NESTING:
        return
    level = [value]
    for _ in range(MOST_NESTING + 1):
        containers = [item for item in level if isinstance(item, dict | list | tuple)]
        if not containers:
            return
        level = [
            inner for item in containers for inner in (item.values() if isinstance(item, dict) else item)
        ]
    raise ValueError(TOO_DEEP)
