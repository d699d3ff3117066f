"""Weighted means, covariances and histograms."""

from __future__ import annotations

from collections.abc import Sequence

from symgraph.config import config
from symgraph.ops import math, reduce
from symgraph.ops.alloc import arange, zeros
from symgraph.ops.arrays.arguments import as_array, in_dtype, inexact, need_rank, ordered_axes, sizes, truth
from symgraph.ops.arrays.creation import linspace
from symgraph.ops.checks import bad
from symgraph.ops.cumulative import diff
from symgraph.ops.diagonal import diagonal
from symgraph.ops.indexing import inc_subtensor
from symgraph.ops.join import join
from symgraph.ops.methods import Axes, DTypeLike, Tensor, TensorLike
from symgraph.ops.shape import Assert, as_size, flatten, shape_padright
from symgraph.ops.sort import searchsorted
from symgraph.ops.type import dtype_name, upcast

__all__ = ["amax", "amin", "average", "corrcoef", "count_nonzero", "cov", "digitize", "histogram"]

amax = reduce.max
amin = reduce.min


def count_nonzero(a: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements along `axis`, or of all, are not zero."""
    return truth(a).sum(axis, keepdims=keepdims)


def average(
    a: TensorLike,
    axis: Axes = None,
    weights: TensorLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """The weighted mean along `axis`; if `returned`, also the sum of the weights.

    `weights` has the shape of `a`, or that of the axes in `axis`. Where they add up to 0 the result is not finite.
    """
    a = as_array(a)
    axes = ordered_axes(axis, a.ndim)
    if weights is None:
        result = a.mean(axes, keepdims=keepdims)
        total = math.cast(math.mul(1, *[sizes(a)[k] for k in axes]), result.dtype)
    else:
        a, weights = inexact(a, weights)
        if weights.ndim != a.ndim:
            if axis is None or weights.ndim != len(axes):
                fault = f"weights of rank {weights.ndim} fit neither a, of rank {a.ndim}, nor the axes {axis}"
                raise bad("average", fault, TypeError if axis is None else ValueError)
            weights = weights.dimshuffle([axes.index(k) if k in axes else "x" for k in range(a.ndim)])
        wide = a.type.element.compute
        weights = math.second(a, math.cast(weights, wide))
        total = weights.sum(axes, keepdims=keepdims)
        result = math.cast((math.cast(a, wide) * weights).sum(axes, keepdims=keepdims) / total, a.dtype)
        total = math.cast(total, a.dtype)
    return (result, math.second(result, total)) if returned else result


def cov(
    m: TensorLike,
    y: TensorLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: TensorLike | None = None,
    aweights: TensorLike | None = None,
    *,
    dtype: DTypeLike = None,
) -> Tensor:
    """The covariances of the rows of `m` and `y`, or unless `rowvar` of their columns. One vector's is a scalar."""
    parts = [as_array(x) for x in (m, y) if x is not None]
    for part in parts:
        need_rank("cov", part, 0, 2)
    result = dtype_name(dtype or upcast(config.floatX, *[x.dtype for x in inexact(*parts)]))
    data = math.cast(join(0, *[as_array(x if rowvar else x.T, 2) for x in parts]), result)
    data = math.cast(data, data.type.element.compute)
    real = data.type.element.part
    if ddof is None:
        ddof = 0 if bias else 1

    given = [in_dtype(x, real) for x in (fweights, aweights) if x is not None]
    for vector in given:
        need_rank("cov", vector, 1, 1)
    if given:
        weights = math.mul(*given)
        total = weights.sum()
        centred = data - (data * weights).sum(1, keepdims=True) / total
        weighted = centred * weights
        divisor = total - ddof * (1 if aweights is None else (weights * given[-1]).sum() / total)
    else:
        weighted = centred = data - data.mean(1, keepdims=True)
        divisor = math.cast(data.shape[1] - ddof, real)
    return math.cast((centred @ math.conj(weighted).T / math.maximum(divisor, 0)).squeeze(), result)


def corrcoef(x: TensorLike, y: TensorLike | None = None, rowvar: bool = True, *, dtype: DTypeLike = None) -> Tensor:
    """Pearson's correlations, of what `cov` takes."""
    covariances = cov(x, y, rowvar, dtype=dtype)
    if not covariances.ndim:
        return covariances / covariances
    deviations = math.sqrt(diagonal(covariances).real)
    result = covariances / shape_padright(deviations) / deviations
    return result if result.type.element.is_complex else math.clip(result, -1, 1)


def digitize(x: TensorLike, bins: TensorLike, right: bool = False) -> Tensor:
    """The number of the bin that each element falls in, given edges that rise or fall."""
    edges = as_array(bins)
    need_rank("digitize", edges, 1, 1)
    rises = (edges[1:] >= edges[:-1]).all()
    falls = (edges[1:] <= edges[:-1]).all()
    rising = Assert("digitize: the bins neither rise nor fall.", ValueError)(
        math.switch(rises, edges, edges[::-1]), rises | falls
    )
    found = searchsorted(rising, as_array(x), "left" if right else "right")
    return math.switch(rises, found, edges.shape[0] - found)


def histogram(
    a: TensorLike,
    bins: TensorLike = 10,
    range: Sequence[TensorLike] | None = None,
    density: bool | None = None,
    weights: TensorLike | None = None,
) -> tuple[Tensor, Tensor]:
    """How many elements fall in each bin, and the bins' edges. `bins` is their number, or those edges."""
    if isinstance(bins, str):
        raise bad("histogram", f"bins must be a number or the edges, not the rule {bins!r}", TypeError)
    values = flatten(as_array(a))
    if values.type.element.is_complex:
        raise bad("histogram", "complex numbers have no order", TypeError)
    edges = as_array(bins)
    need_rank("histogram", edges, 0, 1)
    if edges.ndim:
        edges = Assert("histogram: the edges must rise.", ValueError)(edges, (edges[1:] >= edges[:-1]).all())
    else:
        edges = _even_edges(values, as_size(bins, "histogram"), range)
    count = edges.shape[0] - 1
    # The first and the last place collect what lies outside. The last bin holds both its edges.
    places = math.switch(math.eq(values, edges[-1]), count, searchsorted(edges, values, "right"))
    amounts = in_dtype(1, "int64") if weights is None else flatten(as_array(weights))
    totals = inc_subtensor(zeros([count + 2], amounts.dtype)[places], amounts)[1:-1]
    if density:
        shares, widths = inexact(totals, diff(edges))
        totals = shares / widths / shares.sum()
    return totals, edges


def _even_edges(values: Tensor, count: Tensor, limits: Sequence[TensorLike] | None) -> Tensor:
    if limits is None:
        some = join(0, values, math.cast(arange(2 * math.eq(values.size, 0)), values.dtype))  # for none, 0 and 1
        limits = some.min(), some.max()
    first, last = limits
    _, low, high = inexact(values, first, last)
    is_sound = (low <= high) & ~math.isinf(high - low) & (count > 0)
    low = Assert("histogram: it needs a finite range that rises, and at least one bin.", ValueError)(low, is_sound)
    margin = math.cast(math.eq(low, high), low.dtype) / 2
    edges = linspace(low - margin, high + margin, count + 1)
    assert isinstance(edges, Tensor)
    return edges
