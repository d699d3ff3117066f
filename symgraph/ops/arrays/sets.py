"""Distinct elements, membership and searching. The sizes of most results depend on the data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from symgraph.ops import math
from symgraph.ops.alloc import arange, ones_like, zeros_like
from symgraph.ops.arrays.arguments import as_array, common_dtype, in_dtype, operands, sizes, truth
from symgraph.ops.arrays.stacking import concat, unstack
from symgraph.ops.checks import bad
from symgraph.ops.cumulative import cumsum, diff
from symgraph.ops.indexing import flatnonzero, nonzero, set_subtensor, take_along_axis
from symgraph.ops.join import join
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.shape import flatten, reshape
from symgraph.ops.sort import Unique, argsort, searchsorted, sort
from symgraph.ops.type import constant

__all__ = [
    "argwhere", "array_equal", "extract", "intersect1d", "isin", "lexsort", "select", "setdiff1d", "setxor1d",
    "union1d", "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values",
]  # fmt: skip


class UniqueAllResult(NamedTuple):
    """What `unique_all` returns."""

    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    """What `unique_counts` returns."""

    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    """What `unique_inverse` returns."""

    values: Tensor
    inverse_indices: Tensor


def _starts_run(ordered: Tensor, equal_nan: bool) -> Tensor:
    """Whether each element of a sorted vector differs from the one before."""
    differs = math.neq(ordered[1:], ordered[:-1])
    if equal_nan:
        differs &= ~math.isnan(ordered[:-1])
    return join(0, ones_like(ordered[:1], "bool"), differs)


def _distinct(x: TensorLike, equal_nan: bool) -> UniqueAllResult:
    x = as_array(x)
    flat = flatten(x)
    order = argsort(flat)
    ordered = flat[order]
    is_new = _starts_run(ordered, equal_nan)
    starts = flatnonzero(is_new)
    inverse = set_subtensor(zeros_like(order)[order], cumsum(is_new) - 1)
    counts = diff(join(0, starts, flat.shape))
    return UniqueAllResult(ordered[starts], order[starts], reshape(inverse, sizes(x)), counts)


def _distinct_values(x: TensorLike, equal_nan: bool) -> Tensor:
    ordered = sort(flatten(as_array(x)))
    return ordered[_starts_run(ordered, equal_nan)]


def unique(
    ar: TensorLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Tensor | tuple[Tensor, ...]:
    """The distinct elements, or slices along `axis`, in order.

    It can also give where each first occurs, which of them each of the original ones is, and how often each occurs.
    """
    flags = return_index, return_inverse, return_counts
    if axis is not None:
        results = Unique(bool(return_index), bool(return_inverse), bool(return_counts), axis).results(ar)
        return tuple(results) if any(flags) else results[0]
    if not any(flags):
        return _distinct_values(ar, equal_nan)
    values, *extras = _distinct(ar, equal_nan)
    return values, *[extra for extra, wanted in zip(extras, flags, strict=True) if wanted]


def unique_all(x: TensorLike, /) -> UniqueAllResult:
    """All four results of `unique`. Each NaN is distinct."""
    return _distinct(x, equal_nan=False)


def unique_counts(x: TensorLike, /) -> UniqueCountsResult:
    """The `values` and `counts` of `unique_all`."""
    found = unique_all(x)
    return UniqueCountsResult(found.values, found.counts)


def unique_inverse(x: TensorLike, /) -> UniqueInverseResult:
    """The `values` and `inverse_indices` of `unique_all`."""
    found = unique_all(x)
    return UniqueInverseResult(found.values, found.inverse_indices)


def unique_values(x: TensorLike, /) -> Tensor:
    """The `values` of `unique_all`."""
    return _distinct_values(x, equal_nan=False)


def isin(element: TensorLike, test_elements: TensorLike, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each element is among `test_elements`, or with `invert` is not."""
    x = as_array(element)
    known = sort(flatten(as_array(test_elements)))
    found = math.lt(searchsorted(known, x, "left"), searchsorted(known, x, "right")) & ~math.isnan(x)
    return ~found if invert else found


def union1d(ar1: TensorLike, ar2: TensorLike) -> Tensor:
    """The distinct elements that are in either array, in order."""
    return _distinct_values(concat([ar1, ar2], None), equal_nan=True)


def intersect1d(ar1: TensorLike, ar2: TensorLike, assume_unique: bool = False) -> Tensor:
    """The distinct elements that are in both arrays, in order."""
    values = _distinct_values(ar1, equal_nan=True)
    return math.cast(values[isin(values, ar2)], common_dtype(values, as_array(ar2)))


def setdiff1d(ar1: TensorLike, ar2: TensorLike, assume_unique: bool = False) -> Tensor:
    """The distinct elements of `ar1` that are not in `ar2`: in order, unless `assume_unique`."""
    values = flatten(as_array(ar1)) if assume_unique else _distinct_values(ar1, equal_nan=True)
    return values[isin(values, ar2, invert=True)]


def setxor1d(ar1: TensorLike, ar2: TensorLike, assume_unique: bool = False) -> Tensor:
    """The distinct elements that are in just one of the arrays, in order."""
    return sort(join(0, setdiff1d(ar1, ar2), setdiff1d(ar2, ar1)))


def argwhere(a: TensorLike) -> Tensor:
    """A row of coordinates for each element that is not zero."""
    a = as_array(a)
    return nonzero(as_array(a, 1), return_matrix=True).T[:, : a.ndim]


def extract(condition: TensorLike, arr: TensorLike) -> Tensor:
    """The elements of `arr` where `condition` holds, both flattened."""
    return flatten(as_array(arr))[flatnonzero(condition)]


def select(condlist: Sequence[TensorLike], choicelist: Sequence[TensorLike], default: TensorLike = 0) -> Tensor:
    """At each place, the choice whose condition is the first to hold, or else `default`."""
    conditions = unstack(condlist) if isinstance(condlist, Tensor) else condlist
    choices = unstack(choicelist) if isinstance(choicelist, Tensor) else choicelist
    if len(conditions) != len(choices) or not len(choices):
        raise bad("select", f"there are {len(conditions)} conditions and {len(choices)} choices")
    dtype = common_dtype(*choices, default)
    result = in_dtype(default, dtype)
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        result = math.switch(truth(condition), in_dtype(choice, dtype), result)
    return result


def lexsort(keys: TensorLike, axis: int = -1) -> Tensor:
    """The positions that sort by the last of `keys`, and its ties by the ones before."""
    first, *later = [as_array(key) for key in keys] if isinstance(keys, Sequence) else unstack(keys)
    order = argsort(first, axis)
    for key in later:
        order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)
    return order


def array_equal(a1: TensorLike, a2: TensorLike, equal_nan: bool = False) -> Tensor:
    """Whether two arrays have the same shape and the same elements."""
    a, b = operands(a1, a2)
    if a.ndim != b.ndim:
        return constant(False, dtype="bool")
    common = arange(math.minimum(a.size, b.size))
    left = flatten(a)[common]
    right = flatten(b)[common]
    same = math.eq(left, right)
    if equal_nan:
        same |= math.isnan(left) & math.isnan(right)
    return same.all() & math.eq(a.shape, b.shape).all()
