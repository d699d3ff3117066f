"""Small pieces of graph that the rules of both directions are made of."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

import symgraph.tensor as T
from symgraph.ops.methods import Tensor

Size: TypeAlias = int | Tensor


def scalar(x: Tensor) -> Tensor:
    """The one element of a tensor of any rank."""
    return T.squeeze(x, tuple(range(x.ndim))) if x.ndim else x


def like(number: float | Tensor, x: Tensor) -> Tensor:
    """A number in the dtype of `x`, which it then does not widen."""
    if isinstance(number, Tensor):
        return T.cast(number, x.dtype)
    return T.constant(np.array(number).astype(x.dtype), dtype=x.dtype)


def widened(x: Tensor) -> Tensor:
    """Half floats as float32, so that a formula is rounded only once."""
    return T.cast(x, "float32") if x.type.element.is_half else x


def larger(a: Size, b: Size) -> Size:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else T.maximum(a, b)


def is_number(size: Size, number: int) -> bool:
    return isinstance(size, int) and size == number


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """`x` with its axes from `axis` on among `rank`, of which the others are broadcastable."""
    return x.dimshuffle(["x"] * axis + list(range(x.ndim)) + ["x"] * (rank - axis - x.ndim))


def sliced(x: Tensor, axis: int, start: Size | None, stop: Size | None, step: Size | None = None) -> Tensor:
    return x[(*[slice(None)] * axis, slice(start, stop, step))]


def lowest(x: Tensor) -> float:
    """What no element of `x` is below."""
    if x.dtype == "bool":
        return False
    return -np.inf if x.type.element.is_float else int(np.iinfo(x.dtype).min)


def highest(x: Tensor) -> float:
    if x.dtype == "bool":
        return True
    return np.inf if x.type.element.is_float else int(np.iinfo(x.dtype).max)


def product(sizes: Sequence[Size]) -> Size:
    total: Size = math.prod([size for size in sizes if isinstance(size, int)])
    for size in sizes:
        if isinstance(size, Tensor):
            total = size if is_number(total, 1) else size * total
    return total
