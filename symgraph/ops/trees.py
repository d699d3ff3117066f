"""Arguments that are lists, tuples and dicts of variables, nested to any depth."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple


class Leaf(NamedTuple):
    """Something in a tree that is no container. `path` is how Python would reach it, such as `[0]['w']`."""

    path: str
    value: Any


def children(tree: object) -> dict[object, object] | None:
    """A container's items by key or position; None for a leaf."""
    if isinstance(tree, Mapping):
        return dict(tree)
    return dict(enumerate(tree)) if isinstance(tree, list | tuple) else None


def leaves(tree: object, path: str = "") -> list[Leaf]:
    """The leaves in order. None is an empty tree."""
    items = children(tree)
    if items is None:
        return [] if tree is None else [Leaf(path, tree)]
    return [leaf for key, child in items.items() for leaf in leaves(child, f"{path}[{key!r}]")]


def with_leaves(tree: object, values: Iterable[object]) -> Any:
    """A tree of the same containers, which holds `values` in order."""
    return _refilled(tree, iter(values))


def _refilled(tree: object, values: Iterator[object]) -> object:
    items = children(tree)
    if items is None:
        return None if tree is None else next(values)
    filled = {key: _refilled(child, values) for key, child in items.items()}
    if isinstance(tree, Mapping):
        return filled
    if isinstance(tree, tuple) and hasattr(tree, "_make"):  # a named tuple
        return tree._make(filled.values())
    return tuple(filled.values()) if isinstance(tree, tuple) else list(filled.values())
