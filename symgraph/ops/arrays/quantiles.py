"""Medians and quantiles, read from sorted rows. Their gradients go to the elements that are read."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from symgraph.graph.basic import Constant
from symgraph.ops import math
from symgraph.ops.alloc import alloc
from symgraph.ops.arrays.arguments import as_array, floating, in_dtype, inexact, need_choice, sizes
from symgraph.ops.arrays.axes import expand_dims, moveaxis
from symgraph.ops.checks import bad
from symgraph.ops.elemwise import normalize_axes
from symgraph.ops.halves import widely
from symgraph.ops.indexing import take, take_along_axis
from symgraph.ops.join import join
from symgraph.ops.methods import Axes, Tensor, TensorLike
from symgraph.ops.shape import Assert, flatten, reshape, shape_padright
from symgraph.ops.sort import sort

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]


class _Rows(NamedTuple):
    """An array whose reduced `axes` have become one, the last, which is sorted. Each row has `length` numbers."""

    ordered: Tensor
    length: Tensor
    axes: tuple[int, ...]

    def at(self, positions: Tensor) -> Tensor:
        """The elements at the nearest positions that there are: a vector of them, or one for each row."""
        inside = math.maximum(math.minimum(math.cast(positions, "int64"), self.length - 1), 0)
        return take(self.ordered, inside, -1) if inside.ndim == 1 else take_along_axis(self.ordered, inside, -1)

    def spoilt(self, result: Tensor) -> Tensor:
        """NaN for each row that counts one. A sort puts those last."""
        if self.ordered.type.element.is_discrete:
            return result
        last = self.at(as_array(self.length, 1) - 1)
        return math.switch(math.isnan(last), last, result)


def _sorted_rows(a: Tensor, axis: Axes, skips_nan: bool) -> _Rows:
    axes = normalize_axes(axis, a.ndim)
    kept = a.ndim - len(axes)
    moved = moveaxis(a, axes, range(kept, a.ndim))
    ordered = sort(flatten(moved, kept + 1) if axes else shape_padright(moved))
    count = (~math.isnan(ordered)).sum(-1, keepdims=True) if skips_nan else sizes(ordered)[-1]
    if ordered.type.element.is_float:  # this is all that an empty row has to read
        ordered = join(-1, ordered, alloc(in_dtype(np.nan, ordered.dtype), *sizes(ordered)[:-1], 1))
    return _Rows(ordered, count, axes)


def _median(a: TensorLike, axis: Axes, keepdims: bool, skips_nan: bool) -> Tensor:
    rows = _sorted_rows(floating(a), axis, skips_nan)
    count = as_array(rows.length, 1)
    low = rows.at((count - 1) // 2)
    middle = math.switch(count % 2, low, widely(lambda a, b: (a + b) / 2, low, rows.at(count // 2)))
    result = rows.spoilt(middle)[..., 0]
    return expand_dims(result, rows.axes) if keepdims else result


def median(a: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The middle element along `axis`, or of all; or the mean of the middle two."""
    return _median(a, axis, keepdims, skips_nan=False)


def nanmedian(a: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`median` of the elements that are not NaN."""
    return _median(a, axis, keepdims, skips_nan=True)


def _plotting_position(alpha: float, beta: float, n: Tensor, q: Tensor) -> Tensor:
    return n * q + (q * math.like(1 - alpha - beta, q) + math.like(alpha, q)) - 1


def _closest_observation(n: Tensor, q: Tensor) -> Tensor:
    return math.round(n * q) - 1


def _averaged_inverted_cdf(n: Tensor, q: Tensor) -> Tensor:
    return (math.ceil(n * q) + math.floor(n * q) - 1) / 2


# Where quantile q lies among n sorted elements, counted from 0 (Hyndman and Fan, 1996).
_ON_ELEMENTS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "lower": lambda n, q: math.floor((n - 1) * q),
    "higher": lambda n, q: math.ceil((n - 1) * q),
    "nearest": lambda n, q: math.round((n - 1) * q),
    "inverted_cdf": lambda n, q: math.ceil(n * q - 1),
    "closest_observation": _closest_observation,
}
_BETWEEN: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (math.floor((n - 1) * q) + math.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": _averaged_inverted_cdf,
    "interpolated_inverted_cdf": partial(_plotting_position, 0, 1),
    "hazen": partial(_plotting_position, 0.5, 0.5),
    "weibull": partial(_plotting_position, 0, 0),
    "median_unbiased": partial(_plotting_position, 1 / 3, 1 / 3),
    "normal_unbiased": partial(_plotting_position, 3 / 8, 3 / 8),
}


def _between(low: Tensor, high: Tensor, share: Tensor) -> Tensor:
    """From the nearer end, so that each end is met exactly."""
    return math.switch(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))


def _shares(caller: str, q: TensorLike, whole: int) -> Tensor:
    """`q` over `whole`, in float64: with fewer digits a position could fall on the wrong side of an element."""
    given = in_dtype(q, "float64")
    fault = f"q must be from 0 to {whole}"
    if not isinstance(q, Tensor) or isinstance(q, Constant):
        values = np.asarray(q.data if isinstance(q, Constant) else q)
        if values.dtype != object:
            if not ((values >= 0) & (values <= whole)).all():
                raise bad(caller, f"{fault}, not {values}")
            return given / whole
    return Assert(f"{caller}: {fault}.", ValueError)(given, ((given >= 0) & (given <= whole)).all()) / whole


def _quantile(caller: str, a: TensorLike, q: TensorLike, axis: Axes, method: str, keepdims: bool) -> Tensor:
    need_choice(caller, "method", method, [*_BETWEEN, *_ON_ELEMENTS])
    a = as_array(a)
    if a.type.element.is_complex:
        raise bad(caller, "complex numbers have no order", TypeError)
    whole = 100 if caller.endswith("percentile") else 1
    if whole == 1 and method == "linear" and as_array(q).type.element.is_discrete:
        method = "lower"  # 0 and 1 lie on elements, whose dtype NumPy keeps
    shares = _shares(caller, q, whole)
    rows = _sorted_rows(a, axis, skips_nan=caller.startswith("nan"))
    positions = (_BETWEEN | _ON_ELEMENTS)[method](math.cast(rows.length, "float64"), flatten(shares))
    below = math.floor(positions)
    result = rows.at(below)
    if method in _BETWEEN:
        low, high, _ = inexact(result, rows.at(below + 1), q)
        result = widely(_between, low, high, math.cast(positions - below, low.type.element.compute))
        result = math.cast(result, low.dtype)
    result = moveaxis(rows.spoilt(result), -1, 0)
    result = reshape(result, [*sizes(shares), *sizes(result)[1:]])
    return expand_dims(result, [shares.ndim + k for k in rows.axes]) if keepdims else result


def quantile(
    a: TensorLike, q: TensorLike, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """The value below which a share `q` of the elements along `axis` lie, by any of NumPy's methods.

    The axes of `q` lead the result.
    """
    return _quantile("quantile", a, q, axis, method, keepdims)


def percentile(
    a: TensorLike, q: TensorLike, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """`quantile`, for `q` from 0 to 100."""
    return _quantile("percentile", a, q, axis, method, keepdims)


def nanquantile(
    a: TensorLike, q: TensorLike, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """`quantile` of the elements that are not NaN."""
    return _quantile("nanquantile", a, q, axis, method, keepdims)


def nanpercentile(
    a: TensorLike, q: TensorLike, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """`percentile` of the elements that are not NaN."""
    return _quantile("nanpercentile", a, q, axis, method, keepdims)
