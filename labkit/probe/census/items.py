"""The type of what a holder stores, which decides whether an edit will run."""

import dataclasses
import typing
from collections.abc import Iterable
from typing import Any

from ...model.source import Form, Item
from .buffers import tensor_field, views_of_array, views_of_tensor
from .contents import CONTAINERS, length_of, named_parts, sample_of
from .kinds import Kind, Kinds
from .tree import Node, Tree

_SAMPLES = 12
_MOST_PARTS = 24
_MOST_PLAIN_PARTS = 20_000
_MOST_DEPTH = 6
_SLICE_SHARE = 0.5
# Exact types, by id. A subclass would not come back from a comprehension.
_PLAIN = frozenset(map(id, (str, bytes, int, float, bool, type(None))))
_NESTING = frozenset(map(id, (dict, list, tuple)))


def item_of(holder: Any, kind: Kind) -> Item | None:
    """The type of a container's entries, if all sampled ones are alike. For other objects, their type."""
    kinds = Kinds()
    if kind.form not in CONTAINERS:
        return _describe(holder, kinds, 0)
    items = [_describe(entry[-1], kinds, 0) for entry in sample_of(holder, kind.form, _SAMPLES)]
    return items[0] if len(set(map(_outline, items))) == 1 else None


def item_of_all(node: Node, tree: Tree, is_any_key: bool) -> Item | None:
    """The holder's item type, if all holders that the same line fills have that type too."""
    owner, kinds, item = node.owner, Kinds(), item_of(node.thing, node.kind)
    if owner is None or item is None:
        return item
    peers = [other.thing for other in tree.nodes if _maker(other) is _maker(owner)]
    for wanted in node.path[len(owner.path) :]:
        is_any = wanted == "[i]" or (is_any_key and wanted.startswith("["))
        parts = [part for peer in peers for part in named_parts(peer, kinds.of(peer))]
        peers = [part for label, part in parts if is_any or label == wanted]
    items = [item_of(peer, kinds.of(peer)) for peer in peers if length_of(peer, kinds.of(peer)) != 0]
    return item if all(one and _outline(one) == _outline(item) for one in items) else None


def _maker(node: Node) -> object:
    """What objects that share their code have in common."""
    if node.kind.form == "function":
        return node.thing.__code__
    return type(node.thing) if node.kind.form == "instance" else node.thing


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
    if _is_plain(thing):
        return Item("plain")
    if depth < _MOST_DEPTH and id(type(thing)) in _NESTING and len(thing) <= _MOST_PARTS:
        return Item(
            typing.cast(Form, kind.form), tuple(_describe(part, kinds, depth + 1) for part in _parts(thing))
        )
    return Item("error" if kind.trait == "error" else "other")


def _is_plain(thing: Any) -> bool:
    """Every part is looked at. With too many of them, the answer is no."""
    found = [thing]
    for part in found:
        if id(type(part)) in _NESTING and len(found) + len(part) <= _MOST_PLAIN_PARTS:
            found += _parts(part)
        elif id(type(part)) not in _PLAIN:
            return False
    return True


def _parts(thing: Any) -> Iterable[Any]:
    return thing.values() if type(thing) is dict else thing


def _outline(item: Item) -> Item:
    return dataclasses.replace(Item(item.form), parts=tuple(map(_outline, item.parts)))
