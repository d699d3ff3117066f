"""Functions of a series of samples: running totals, differences, integrals, interpolation and convolution."""

from __future__ import annotations

from collections.abc import Callable
from math import pi

from symgraph.config import config
from symgraph.ops import cumulative, math
from symgraph.ops.alloc import alloc, zeros, zeros_like
from symgraph.ops.arrays.arguments import (
    along,
    as_array,
    floating,
    in_dtype,
    inexact,
    need_choice,
    need_rank,
    ordered_axes,
    sizes,
    visible_length,
)
from symgraph.ops.arrays.stacking import unstack
from symgraph.ops.checks import bad, checked_size
from symgraph.ops.elemwise import normalize_axis
from symgraph.ops.halves import widely
from symgraph.ops.indexing import cut, set_subtensor
from symgraph.ops.join import join
from symgraph.ops.methods import Axes, DTypeLike, Integer, Tensor, TensorLike
from symgraph.ops.nnet.conv_functions import conv1d
from symgraph.ops.rows import strong_mul
from symgraph.ops.shape import flatten, shape_padleft
from symgraph.ops.sort import argsort, searchsorted
from symgraph.ops.type import upcast

__all__ = [
    "convolve", "correlate", "cumulative_prod", "cumulative_sum", "diff", "ediff1d", "gradient", "interp", "polyval",
    "trapezoid", "unwrap",
]  # fmt: skip

_FEW_TAPS = 256


def _slab(x: Tensor, axis: int, value: TensorLike) -> Tensor:
    """`value` as something to join to `x`. A scalar becomes one slice."""
    slab = as_array(value)
    shape = sizes(x)
    return slab if slab.ndim else alloc(slab, *shape[:axis], 1, *shape[axis + 1 :])


def _running(
    function: Callable[[Tensor, int], Tensor], x: TensorLike, axis: int | None, dtype: DTypeLike, initial: int | None
) -> Tensor:
    x = as_array(x, 1)
    if axis is None and x.ndim > 1:
        raise bad(function.__name__, f"an array of {x.ndim} dimensions needs an axis")
    axis = normalize_axis(axis or 0, x.ndim)
    element = x.type.element
    x = math.cast(x, dtype or (element.accumulator if element.is_discrete else element))
    result = math.cast(function(x, axis), x.dtype)
    return result if initial is None else join(axis, _slab(x, axis, in_dtype(initial, x.dtype)), result)


def cumulative_sum(
    x: TensorLike, /, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Tensor:
    """The running sum, perhaps starting with a 0. Unlike `cumsum`, it gives integers 64 bits."""
    return _running(cumulative.cumsum, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: TensorLike, /, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Tensor:
    """The running product, perhaps starting with a 1. Unlike `cumprod`, it gives integers 64 bits."""
    return _running(cumulative.cumprod, x, axis, dtype, 1 if include_initial else None)


def diff(
    a: TensorLike, n: int = 1, axis: int = -1, prepend: TensorLike | None = None, append: TensorLike | None = None
) -> Tensor:
    """The differences between neighbours along `axis`, taken `n` times, after joining what is given to each end."""
    a = as_array(a)
    if n == 0:
        return a
    axis = normalize_axis(axis, a.ndim)
    parts = [_slab(a, axis, part) for part in (prepend, a, append) if part is not None]
    return cumulative.diff(join(axis, *parts) if len(parts) > 1 else a, n, axis)


def ediff1d(ary: TensorLike, to_end: TensorLike | None = None, to_begin: TensorLike | None = None) -> Tensor:
    """`diff` of the flattened array, with what is given joined to each end of the result."""
    steps = cumulative.diff(flatten(as_array(ary)))
    return join(0, *[flatten(in_dtype(part, steps.dtype)) for part in (to_begin, steps, to_end) if part is not None])


def gradient(
    f: TensorLike, *varargs: TensorLike, axis: Axes = None, edge_order: int = 1
) -> Tensor | tuple[Tensor, ...]:
    """The slope of samples along each axis, by central differences. For derivatives of a graph, see `grad`.

    `varargs` is one spacing, or for each axis a spacing or a vector of coordinates.
    """
    f = floating(f)
    axes = ordered_axes(axis, f.ndim)
    spacings = list(varargs or [1])
    if len(spacings) == 1 and not as_array(spacings[0]).ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise bad("gradient", f"there are {len(spacings)} spacings for {len(axes)} axes", TypeError)
    if edge_order not in (1, 2):
        raise bad("gradient", f"edge_order must be 1 or 2, not {edge_order}")
    slopes = [_slope(f, k, spacing, edge_order) for k, spacing in zip(axes, spacings, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(f: Tensor, axis: int, spacing: TensorLike, edge_order: int) -> Tensor:
    """That of the parabola through each three neighbours, or at the ends perhaps that of the line through two."""
    length = sizes(f)[axis]
    fault = f"axis {axis} needs at least {edge_order + 1} samples, but has {{}}"
    gaps = checked_size(length - 1, math.gt(length, edge_order), "gradient", fault, length)
    given = as_array(spacing)
    need_rank("gradient", given, 0, 1)
    steps = cumulative.diff(floating(given)) if given.ndim else alloc(in_dtype(spacing, f.dtype), gaps)
    steps = along(math.cast(steps, f.dtype), axis, f.ndim)
    chords = cut(cumulative.diff(f, 1, axis), axis, gaps) / steps
    before = cut(steps, axis, -1)
    after = cut(steps, axis, 1, None)
    if given.ndim:
        inner = (cut(chords, axis, -1) * after + cut(chords, axis, 1, None) * before) / (before + after)
    else:
        inner = (cut(f, axis, 2, None) - cut(f, axis, -2)) / (before + after)
    first = cut(chords, axis, 1)
    last = cut(chords, axis, -1, None)
    if edge_order == 2:  # a parabola's slopes at the two ends of a chord have the chord's as their mean
        first = 2 * first - cut(inner, axis, 1)
        last = 2 * last - cut(inner, axis, -1, None)
    return join(axis, first, inner, last)


def trapezoid(y: TensorLike, x: TensorLike | None = None, dx: TensorLike = 1.0, axis: int = -1) -> Tensor:
    """The integral of samples along `axis`, at the coordinates `x` or `dx` apart, by the trapezoidal rule."""
    y, widths = inexact(y, dx if x is None else x)
    axis = normalize_axis(axis, y.ndim)
    if x is not None:
        coordinates = along(widths, axis, y.ndim) if widths.ndim == 1 else widths
        widths = cumulative.diff(coordinates, 1, axis - y.ndim)
    return (widths * (cut(y, axis, 1, None) + cut(y, axis, -1)) / 2).sum(axis - y.ndim)


def unwrap(p: TensorLike, discont: float | None = None, axis: int = -1, *, period: float = 2 * pi) -> Tensor:
    """Phases with whole periods added, so that no step along `axis` exceeds half a period, or `discont`."""
    p = floating(p)
    if p.type.element.is_half:
        return widely(lambda wide: unwrap(wide, discont, axis, period=period), p)
    turn = in_dtype(period, p.dtype)
    axis = normalize_axis(axis, p.ndim)
    steps = cumulative.diff(p, 1, axis)
    half = turn / 2
    short = (steps + half) % turn - half
    short = math.switch(math.eq(short, -half) & (steps > 0), half, short)
    is_small = abs(steps) < (half if discont is None else in_dtype(discont, p.dtype))
    later = cut(p, axis, 1, None)
    return set_subtensor(later, later + cumulative.cumsum(math.switch(is_small, 0, short - steps), axis))


def polyval(p: TensorLike, x: TensorLike) -> Tensor:
    """The polynomial whose coefficients are `p`, the highest first, at `x`. Their number must be known."""
    x = as_array(x)
    total = zeros_like(x)
    for coefficient in unstack(p):
        total = total * x + coefficient
    return total


def interp(
    x: TensorLike,
    xp: TensorLike,
    fp: TensorLike,
    left: TensorLike | None = None,
    right: TensorLike | None = None,
    period: TensorLike | None = None,
) -> Tensor:
    """At `x`, the broken line through the points (xp, fp), where `xp` rises. Outside them, `left` and `right`."""
    real = upcast(config.floatX, inexact(x, xp)[0].dtype)
    x = in_dtype(x, real)
    xp = in_dtype(xp, real)
    fp = in_dtype(fp, upcast(real, floating(fp).dtype))
    for points in xp, fp:
        need_rank("interp", points, 1, 1)
    count = xp.shape[0]
    fault = "xp and fp must have the same number of points, at least 1; they have {} and {}"
    fits = math.eq(math.maximum(count, 1), fp.shape[0]) * math.cast(math.gt(count, 0), "int64")
    last = checked_size(count - 1, fits, "interp", fault, count, fp.shape[0])
    if period is not None:
        turn = abs(in_dtype(period, real))
        order = argsort(xp % turn)
        x = x % turn
        xp = (xp % turn)[order]
        xp = join(0, xp[-1:] - turn, xp, xp[:1] + turn)
        fp = fp[join(0, order[-1:], order, order[:1])]
        last += 2
    below = math.clip(searchsorted(xp, x, "right") - 1, 0, last)
    above = math.minimum(below + 1, last)
    slope = math.switch(below < last, (fp[above] - fp[below]) / (xp[above] - xp[below]), 0)
    result = fp[below] + strong_mul(x - xp[below], slope)  # exact at a point, even beside an infinite one
    result = math.switch(x < xp[0], fp[0] if left is None else in_dtype(left, fp.dtype), result)
    return math.switch(x > xp[last], fp[last] if right is None else in_dtype(right, fp.dtype), result)


def _convolved(caller: str, a: TensorLike, v: TensorLike, mode: str) -> Tensor:
    need_choice(caller, "mode", mode, ["full", "same", "valid"])
    a = as_array(a, 1)
    v = as_array(v, 1)
    for x in a, v:
        need_rank(caller, x, 1, 1)
    has_few_taps = (visible_length(v, 0) or _FEW_TAPS) < _FEW_TAPS
    if caller == "correlate":
        v = math.conj(v[::-1])
    m = a.shape[0]
    n = v.shape[0]
    fault = "the arrays cannot be empty, but have lengths {} and {}"
    short = checked_size(math.minimum(m, n), math.gt(math.minimum(m, n), 0), caller, fault, m, n)
    is_v_longer = math.cast(math.gt(n, m), "int64")

    # The result is `length` elements of the full convolution, from `start`.
    start: Integer = 0
    length = math.maximum(m, n) + short - 1
    if mode == "valid":
        start = short - 1
        length -= 2 * start
    elif mode == "same":  # NumPy centres an even filter to one side, but to the other if it has swapped a correlation
        start = (short - 1 + (is_v_longer if caller == "correlate" else 0)) // 2
        length -= short - 1

    dtype = upcast(a.dtype, v.dtype)
    signal, taps = [math.cast(x, "int64" if dtype == "bool" else dtype) for x in (a, v)]
    if not has_few_taps:  # the shorter must be the filter, or the work would be the square of the longer
        both = join(0, signal, taps)
        signal = both[is_v_longer * m :][: m + n - short]
        taps = both[(1 - is_v_longer) * m :][:short]
    reach = taps.shape[0] - 1
    before = reach - start
    padded = set_subtensor(zeros([length + reach], signal.dtype)[before : before + signal.shape[0]], signal)
    return math.cast(conv1d(shape_padleft(padded, 2), shape_padleft(taps, 2))[0, 0], dtype)


def convolve(a: TensorLike, v: TensorLike, mode: str = "full") -> Tensor:
    """The convolution of two vectors: in "full", as long as the longer ("same"), or where they overlap ("valid").

    The ends are padded with zeros. So a NaN or an infinity in the shorter reaches every result, unlike in NumPy.
    """
    return _convolved("convolve", a, v, mode)


def correlate(a: TensorLike, v: TensorLike, mode: str = "valid") -> Tensor:
    """The cross-correlation of two vectors, in the modes of `convolve`."""
    return _convolved("correlate", a, v, mode)
