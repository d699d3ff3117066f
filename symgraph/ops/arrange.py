"""Repeating, shifting, padding and masking, built from reshapes and indexing."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgraph.graph.basic import Variable
from symgraph.ops.alloc import alloc, arange
from symgraph.ops.cumulative import cumsum, cut
from symgraph.ops.dot import SameSize
from symgraph.ops.elemwise import normalize_axis, pad_left
from symgraph.ops.indexing import set_subtensor, take
from symgraph.ops.join import join
from symgraph.ops.math import cast, clip, eq, maximum, minimum, switch
from symgraph.ops.shape import Assert, as_size, as_sizes, flatten, patternbroadcast, reshape, shape_padaxis
from symgraph.ops.sort import searchsorted
from symgraph.ops.type import as_tensor_variable, dtype_name, integer_dtypes


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Any:
    """Each element along `axis`, or of the flattened array, `repeats` times: one number, or one for each element."""
    x, repeats = flatten(x) if axis is None else as_tensor_variable(x), as_tensor_variable(repeats)
    axis = normalize_axis(0 if axis is None else axis, x.ndim)
    if repeats.dtype not in integer_dtypes:
        raise TypeError(f"repeat: repeats must be integers, not {repeats.dtype}.")
    if repeats.ndim > 1:
        raise ValueError(f"repeat: repeats must be a scalar or a vector, but has {repeats.ndim} dimensions.")
    repeats, sizes = cast(repeats, "int64"), list(x.shape)
    if all(repeats.broadcastable):
        repeats = repeats.dimshuffle([])
        copies = alloc(shape_padaxis(x, axis + 1), *sizes[: axis + 1], repeats, *sizes[axis + 1 :])
        return reshape(copies, [*sizes[:axis], sizes[axis] * repeats, *sizes[axis + 1 :]])
    repeats = Assert("repeat: a count is negative.", ValueError)(SameSize(0, axis)(repeats, x), (repeats >= 0).all())
    return take(x, searchsorted(cumsum(repeats), arange(repeats.sum()), "right"), axis)


def tile(x: Any, reps: Any, ndim: int | None = None) -> Any:
    """`x` laid side by side, `reps` times along its last axes. A vector `reps` of unknown length needs `ndim`."""
    x = as_tensor_variable(x)
    if isinstance(reps, Variable) and reps.ndim == 1 and ndim is not None:
        padded = join(0, alloc(np.int64(1), ndim - reps.shape[0]), reps)
        reps = [padded[k] for k in range(ndim)]
    counts = as_sizes(reps, "tile")
    rank = max(x.ndim, len(counts))
    if ndim is not None and ndim < rank:
        raise ValueError(f"tile: ndim is {ndim}, but x and reps need {rank} dimensions.")
    x = pad_left(x, ndim or rank)
    pairs = list(zip([1] * (x.ndim - len(counts)) + counts, x.shape, strict=True))
    spread = x.dimshuffle([item for axis in range(x.ndim) for item in ("x", axis)])
    return reshape(alloc(spread, *(n for pair in pairs for n in pair)), [count * size for count, size in pairs])


def roll(x: Any, shift: Any, axis: int | None = None) -> Any:
    """`x` moved `shift` places along `axis`, or as if flattened. What leaves one end enters at the other."""
    x = as_tensor_variable(x)
    if axis is None:
        return patternbroadcast(reshape(roll(flatten(x), shift, 0), x.shape, x.ndim), x.broadcastable)
    axis = normalize_axis(axis, x.ndim)
    turn = -cast(as_size(shift, "roll"), "int64") % x.shape[axis]
    return patternbroadcast(join(axis, cut(x, axis, turn, None), cut(x, axis, turn)), x.broadcastable)


def _mirrored(at: Any, period: Any, last: Any) -> Any:
    return minimum(at % period, last - at % period)


# Where each mode reads position `at` of an axis of length `n`.
_SOURCES = {
    "edge": lambda at, n: clip(at, 0, n - 1),
    "wrap": lambda at, n: at % n,
    "symmetric": lambda at, n: _mirrored(at, 2 * n, 2 * n - 1),
    "reflect": lambda at, n: _mirrored(at, 2 * n - 2, 2 * n - 2),
}


def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Any:
    """`numpy.pad`, in the modes constant (with one value), edge, wrap, symmetric and reflect.

    `pad_width` is one width, one (before, after) pair, or a pair for each axis.
    """
    x = as_tensor_variable(x)
    if mode != "constant" and mode not in _SOURCES:
        raise ValueError(f"pad: mode must be one of constant, {', '.join(_SOURCES)}; not {mode!r}.")
    try:
        widths = np.broadcast_to(np.array(pad_width, object), (x.ndim, 2))
    except ValueError:
        raise ValueError(f"pad: {pad_width} does not give two widths for each of {x.ndim} axes.") from None
    pairs = [[cast(as_size(width, "pad"), "int64") for width in pair] for pair in widths]
    x = Assert("pad: a width is negative.", ValueError)(x, *(width >= 0 for pair in pairs for width in pair))
    if mode == "constant":
        sizes = list(zip(pairs, x.shape, strict=True))
        value = cast(as_tensor_variable(constant_values, ndim=0), x.dtype)
        frame = alloc(value, *(before + n + after for (before, after), n in sizes))
        return set_subtensor(frame[tuple(slice(before, before + n) for (before, _), n in sizes)], x)
    for axis, (before, after) in enumerate(pairs):
        if any(width != 0 for width in widths[axis]):
            x = take(x, _SOURCES[mode](arange(-before, x.shape[axis] + after), x.shape[axis]), axis)
    return x


def _offsets(rows: Any, columns: Any) -> Any:
    """The number of the diagonal that each element of a matrix lies on."""
    return arange(columns) - arange(rows).dimshuffle(0, "x")


def _matrix_offsets(name: str, m: Any) -> Any:
    if m.ndim < 2:
        raise TypeError(f"{name}: expected a matrix, but {m} has {m.ndim} dimensions.")
    return patternbroadcast(_offsets(m.shape[-2], m.shape[-1]), m.broadcastable[-2:])


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Any:
    """An N by M matrix with ones on and below diagonal `k`."""
    return cast(_offsets(N, N if M is None else M) <= k, dtype_name(dtype))


def tril(m: Any, k: Any = 0) -> Any:
    """`m` with zeros above diagonal `k` of its last two axes."""
    m = as_tensor_variable(m)
    return switch(_matrix_offsets("tril", m) <= k, m, cast(0, m.dtype))


def triu(m: Any, k: Any = 0) -> Any:
    """`m` with zeros below diagonal `k` of its last two axes."""
    m = as_tensor_variable(m)
    return switch(_matrix_offsets("triu", m) >= k, m, cast(0, m.dtype))


def fill_diagonal_offset(a: Any, val: Any, offset: Any) -> Any:
    """A copy of the matrix `a` with the scalar `val` along diagonal `offset`."""
    a = as_tensor_variable(a)
    on = eq(_matrix_offsets("fill_diagonal_offset", a), as_size(offset, "fill_diagonal_offset"))
    return switch(on, cast(as_tensor_variable(val, ndim=0), a.dtype), a)


def fill_diagonal(a: Any, val: Any) -> Any:
    """A copy of `a` with the scalar `val` wherever all the indices are equal."""
    a = as_tensor_variable(a)
    if a.ndim <= 2:
        return fill_diagonal_offset(a, val, 0)
    for axis in range(1, a.ndim):
        a = SameSize(0, axis)(a, a)
    return set_subtensor(a[(arange(a.shape[0]),) * a.ndim], as_tensor_variable(val, ndim=0))


def bartlett(M: Any) -> Any:
    """The triangular window of `M` points."""
    M = as_size(M, "bartlett")
    half = (cast(M, "float64") - 1) / 2
    return 1 - abs(arange(M) - half) / maximum(half, 0.5)


class Grid:
    """Indexed with slices, it gives the coordinates of a grid: `mgrid` in full, and `ogrid` ready to broadcast."""

    def __init__(self, sparse: bool) -> None:
        self.sparse = sparse

    def __getitem__(self, key: Any) -> list[Any]:
        cuts = key if isinstance(key, tuple) else (key,)
        if not all(isinstance(item, slice) and not isinstance(item.step, complex) for item in cuts):
            raise NotImplementedError(f"A grid is indexed with slices of real steps, not {key}.")
        ranges = [arange(item.start or 0, item.stop, 1 if item.step is None else item.step) for item in cuts]
        axes = [x.dimshuffle([0 if k == axis else "x" for k in range(len(cuts))]) for axis, x in enumerate(ranges)]
        return axes if self.sparse else [alloc(x, *(other.shape[0] for other in ranges)) for x in axes]


mgrid, ogrid = Grid(sparse=False), Grid(sparse=True)
