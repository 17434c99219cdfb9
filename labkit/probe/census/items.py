"""The type of what a holder stores, which decides whether an edit will run."""

import dataclasses
import typing
from typing import Any

from ...model.source import Form, Item
from .buffers import tensor_field, views_of_array, views_of_tensor
from .contents import CONTAINERS, sample_of
from .kinds import Kind, Kinds

_SAMPLES = 12
_MOST_PARTS = 24
_MOST_DEPTH = 6
_SLICE_SHARE = 0.5
_PLAIN = (str, bytes, int, float, bool, type(None))


def item_of(holder: Any, kind: Kind) -> Item | None:
    """Of a container's entries, if all that are sampled are alike. Of anything else, its own."""
    kinds = Kinds()
    if kind.form not in CONTAINERS:
        return _describe(holder, kinds, 0)
    items = [_describe(entry[-1], kinds, 0) for entry in sample_of(holder, kind.form, _SAMPLES)]
    return items[0] if len(set(map(_outline, items))) == 1 else None


def _describe(thing: Any, kinds: Kinds, depth: int) -> Item:
    kind = kinds.of(thing)
    if kind.form in ("tensor", "array"):
        is_tensor = kind.form == "tensor"
        views = views_of_tensor(thing) if is_tensor else views_of_array(thing)
        return Item(
            typing.cast(Form, kind.form),
            has_graph=is_tensor and tensor_field(thing, "is_leaf") is False,
            is_slice=any(view.visible < _SLICE_SHARE * view.size for view in views),
            is_shared=any(view.shared for view in views),
        )
    if any(type(thing) is plain for plain in _PLAIN):
        return Item("plain")
    # A subclass would not come back from a comprehension.
    if depth < _MOST_DEPTH and any(type(thing) is exact for exact in (dict, list, tuple)):
        values = list(thing.values()) if kind.form == "dict" else thing
        parts = tuple(_describe(value, kinds, depth + 1) for value in values[:_MOST_PARTS])
        if all(part.form == "plain" for part in parts):
            return Item("plain")
        if len(values) <= _MOST_PARTS:
            return Item(typing.cast(Form, kind.form), parts)
    return Item("error" if kind.trait == "error" else "other")


def _outline(item: Item) -> Item:
    return dataclasses.replace(Item(item.form), parts=tuple(map(_outline, item.parts)))
