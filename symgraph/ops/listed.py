"""Arguments that are one item or a list of them, and results that follow suit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias, TypeVar

ItemT = TypeVar("ItemT")
OneOrMany: TypeAlias = ItemT | Sequence[ItemT]


def listed(value: OneOrMany[ItemT]) -> list[ItemT]:
    """The items of a list or a tuple. Anything else is one item."""
    if isinstance(value, list | tuple):
        return list(value)
    return [value]  # type: ignore[list-item]  # another sequence, such as a range, is one item too


def as_list(value: OneOrMany[ItemT] | None) -> list[ItemT]:
    """Like `listed`, but None is no item."""
    return [] if value is None else listed(value)


def shaped_like(model: object, results: Sequence[ItemT]) -> OneOrMany[ItemT]:
    """`results` as a tuple, a list or one item, as `model` is."""
    if type(model) is tuple:
        return tuple(results)
    return list(results) if isinstance(model, list | tuple) else results[0]
