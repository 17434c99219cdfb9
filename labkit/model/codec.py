"""Frozen dataclasses to and from JSON values. Decoding builds only the declared types."""

import dataclasses
import functools
import types
import typing
from typing import Any, TypeVar

Decoded = TypeVar("Decoded")


def encode(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if dataclasses.is_dataclass(value):
        sparse = getattr(value, "OMIT_DEFAULTS", False)
        return {
            field.name: encode(getattr(value, field.name))
            for field in dataclasses.fields(value)
            if not (sparse and getattr(value, field.name) == field.default)
        }
    return value


def decode(kind: type[Decoded], value: Any) -> Decoded:
    """Build a `kind` from `value`, or raise TypeError. Absent fields take their defaults."""
    decoded: Decoded = _decode(kind, value)
    return decoded


@functools.cache
def _field_types(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def _decode(kind: Any, value: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # only ever `X | None`
        return None if value is None else _decode(arguments[0], value)
    if origin is typing.Literal:
        if value in arguments:
            return value
    elif origin is tuple:
        if isinstance(value, list):
            return tuple(_decode(arguments[0], item) for item in value)
    elif dataclasses.is_dataclass(kind):
        if isinstance(value, dict):
            fields = _field_types(typing.cast(Any, kind)).items()
            return kind(**{name: _decode(inner, value[name]) for name, inner in fields if name in value})  # type: ignore[operator]
    elif isinstance(value, int | float if kind is float else kind):
        return value
    raise TypeError(f"expected {getattr(kind, '__name__', kind)}, found {type(value).__name__}")
