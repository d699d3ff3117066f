"""Reductions that pass over NaN. Those elements get a gradient of zero."""

from __future__ import annotations

import numpy as np

from symgraph.ops import math, reduce
from symgraph.ops.arrays.arguments import as_array, in_dtype
from symgraph.ops.arrays.series import cumulative_prod, cumulative_sum
from symgraph.ops.indexing import with_axis
from symgraph.ops.methods import Axes, DTypeLike, Tensor, TensorLike
from symgraph.ops.shape import Assert

__all__ = [
    "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod", "nanstd", "nansum",
    "nanvar",
]  # fmt: skip


def _filled(a: TensorLike, value: float) -> Tensor:
    a = as_array(a)
    return a if a.type.element.is_discrete else math.switch(math.isnan(a), in_dtype(value, a.dtype), a)


def nansum(a: TensorLike, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Tensor:
    """`sum`, counting NaN as 0."""
    return reduce.sum(_filled(a, 0), axis, dtype, keepdims)


def nanprod(a: TensorLike, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Tensor:
    """`prod`, counting NaN as 1."""
    return reduce.prod(_filled(a, 1), axis, dtype, keepdims)


def nancumsum(a: TensorLike, axis: int | None = None, dtype: DTypeLike = None) -> Tensor:
    """The running sum, counting NaN as 0."""
    x, axis = with_axis(_filled(a, 0), axis)
    return cumulative_sum(x, axis=axis, dtype=dtype)


def nancumprod(a: TensorLike, axis: int | None = None, dtype: DTypeLike = None) -> Tensor:
    """The running product, counting NaN as 1."""
    x, axis = with_axis(_filled(a, 1), axis)
    return cumulative_prod(x, axis=axis, dtype=dtype)


def nanmean(a: TensorLike, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Tensor:
    """`mean` of the elements that are not NaN."""
    return reduce.mean(a, axis, dtype, keepdims=keepdims, where=~math.isnan(a))


def _unless_too_few(result: Tensor, a: TensorLike, axis: Axes, ddof: float, keepdims: bool) -> Tensor:
    count = reduce.sum(~math.isnan(a), axis, keepdims=keepdims)
    return math.switch(count > ddof, result, in_dtype(np.nan, result.dtype))


def nanvar(a: TensorLike, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """`var` of the elements that are not NaN."""
    return _unless_too_few(reduce.var(a, axis, ddof, keepdims, where=~math.isnan(a)), a, axis, ddof, keepdims)


def nanstd(a: TensorLike, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """`std` of the elements that are not NaN."""
    return _unless_too_few(reduce.std(a, axis, ddof, keepdims, where=~math.isnan(a)), a, axis, ddof, keepdims)


def nanmax(a: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest element that is not NaN, or NaN if there is none."""
    largest = reduce.max(_filled(a, -np.inf), axis, keepdims)
    return largest if largest.type.element.is_discrete else _unless_too_few(largest, a, axis, 0, keepdims)


def nanmin(a: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element that is not NaN, or NaN if there is none."""
    smallest = reduce.min(_filled(a, np.inf), axis, keepdims)
    return smallest if smallest.type.element.is_discrete else _unless_too_few(smallest, a, axis, 0, keepdims)


def _some_number(caller: str, positions: Tensor, a: TensorLike, axis: Axes) -> Tensor:
    return Assert(f"{caller}: a slice is all NaN.", ValueError)(positions, reduce.any(~math.isnan(a), axis).all())


def nanargmax(a: TensorLike, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of `nanmax`. A slice that is all NaN raises ValueError."""
    return _some_number("nanargmax", reduce.argmax(_filled(a, -np.inf), axis, keepdims), a, axis)


def nanargmin(a: TensorLike, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of `nanmin`. A slice that is all NaN raises ValueError."""
    return _some_number("nanargmin", reduce.argmin(_filled(a, np.inf), axis, keepdims), a, axis)
