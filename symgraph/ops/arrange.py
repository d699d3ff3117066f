"""Repeating, shifting and masking, built from reshapes and indexing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symgraph.graph.basic import Variable
from symgraph.ops.alloc import alloc, arange
from symgraph.ops.axis import as_axis, is_axis, is_symbolic, size_of
from symgraph.ops.cumulative import cumsum
from symgraph.ops.dot import SameSize
from symgraph.ops.elemwise import normalize_axis, pad_left
from symgraph.ops.indexing import cut, set_subtensor, take, with_axis, wrapped_into
from symgraph.ops.join import join
from symgraph.ops.math import cast, eq, maximum, switch
from symgraph.ops.methods import Axes, DTypeLike, Integer, Tensor, TensorLike
from symgraph.ops.shape import (
    Assert,
    as_int64,
    as_shape_vector,
    as_size,
    as_sizes,
    flatten,
    patternbroadcast,
    reshape,
    shape_padaxis,
    with_axes_of,
)
from symgraph.ops.sort import searchsorted
from symgraph.ops.type import as_tensor_variable, dtype_name


def repeat(x: TensorLike, repeats: TensorLike, axis: Integer | None = None) -> Tensor:
    """Each element along `axis`, or of the flattened array, `repeats` times: one number, or one for each element."""
    x, axis = with_axis(x, axis)
    repeats = as_tensor_variable(repeats)
    if not repeats.type.element.is_integer:
        raise TypeError(f"repeat: repeats must be integers, not {repeats.dtype}.")
    if repeats.ndim > 1:
        raise ValueError(f"repeat: repeats must be a scalar or a vector, but has {repeats.ndim} dimensions.")
    repeats = as_int64(repeats)
    if all(repeats.broadcastable):
        return _repeat_evenly(x, repeats.dimshuffle([]), axis)
    counts = alloc(repeats, x.shape[axis])  # a single count serves every element
    counts = Assert("repeat: a count is negative.", ValueError)(counts, (repeats >= 0).all())
    sources = searchsorted(cumsum(counts), arange(counts.sum()), "right")
    return take(x, sources, axis)


def _repeat_evenly(x: Tensor, count: Tensor, axis: int) -> Tensor:
    sizes = list(x.shape)
    before = sizes[:axis]
    after = sizes[axis + 1 :]
    copies = alloc(shape_padaxis(x, axis + 1), *before, sizes[axis], count, *after)
    return reshape(copies, [*before, sizes[axis] * count, *after])


def tile(x: TensorLike, reps: TensorLike, ndim: int | None = None) -> Tensor:
    """`x` laid side by side, `reps` times along its last axes. A vector `reps` of unknown length needs `ndim`."""
    x = as_tensor_variable(x)
    if ndim is not None and isinstance(reps, Variable) and (vector := as_tensor_variable(reps)).ndim == 1:
        padded = join(0, alloc(np.int64(1), ndim - vector.shape[0]), as_shape_vector(vector, "tile"))
        reps = [padded[axis] for axis in range(ndim)]
    given = as_sizes(reps, "tile")
    rank = max(x.ndim, len(given))
    if ndim is not None and ndim < rank:
        raise ValueError(f"tile: ndim is {ndim}, but x and reps need {rank} dimensions.")
    x = pad_left(x, ndim or rank)
    counts: list[int | Tensor] = [*[1] * (x.ndim - len(given)), *given]
    pairs = list(zip(counts, x.shape, strict=True))
    spread = x.dimshuffle([item for axis in range(x.ndim) for item in ("x", axis)])
    copies = alloc(spread, *[size for pair in pairs for size in pair])
    return reshape(copies, [count * size for count, size in pairs])


def roll(x: TensorLike, shift: Integer | Sequence[Integer], axis: Axes = None) -> Tensor:
    """`x` moved `shift` places along `axis`, or as if flattened. What leaves one end enters at the other.

    Either may be a sequence.
    """
    x = as_tensor_variable(x)
    for places, along in np.broadcast(np.array(shift, object), np.array(axis, object)):
        x = _rolled(x, places, along)
    return x


def _rolled(x: Tensor, shift: Integer, axis: Integer | None) -> Tensor:
    if axis is None:
        rolled = reshape(_rolled(flatten(x), shift, 0), x.shape, x.ndim)
        return with_axes_of(rolled, x.type)
    axis = as_axis(axis, x.ndim)
    length = size_of(x, axis)
    places = as_tensor_variable(shift)
    if places.ndim or not places.type.element.is_integer:
        raise TypeError(f"roll: the shift must be an integer scalar, but {shift} is a {places.type}.")
    turn = length - wrapped_into(places, length)
    if is_symbolic(axis):
        flags = is_axis(axis, x.ndim)
        late = x[tuple([slice(turn * flag, None) for flag in flags])]
        early = x[tuple([slice(switch(flag, turn, size)) for flag, size in zip(flags, x.shape, strict=True)])]
    else:
        number = normalize_axis(axis, x.ndim)
        late = cut(x, number, turn, None)
        early = cut(x, number, turn)
    return with_axes_of(join(axis, late, early), x.type)


def _offsets(rows: Integer, columns: Integer) -> Tensor:
    """The number of the diagonal that each element of a matrix lies on."""
    return arange(columns) - arange(rows).dimshuffle(0, "x")


def _matrix_offsets(name: str, m: Tensor) -> Tensor:
    if m.ndim < 2:
        raise TypeError(f"{name}: expected a matrix, but {m} has {m.ndim} dimensions.")
    return patternbroadcast(_offsets(m.shape[-2], m.shape[-1]), m.broadcastable[-2:])


def tri(N: Integer, M: Integer | None = None, k: Integer = 0, dtype: DTypeLike = None) -> Tensor:
    """An N by M matrix with ones on and below diagonal `k`."""
    return cast(_offsets(N, N if M is None else M) <= k, dtype_name(dtype))


def tril(m: TensorLike, k: Integer = 0) -> Tensor:
    """`m` with zeros above diagonal `k` of its last two axes."""
    m = as_tensor_variable(m)
    return switch(_matrix_offsets("tril", m) <= k, m, cast(0, m.dtype))


def triu(m: TensorLike, k: Integer = 0) -> Tensor:
    """`m` with zeros below diagonal `k` of its last two axes."""
    m = as_tensor_variable(m)
    return switch(_matrix_offsets("triu", m) >= k, m, cast(0, m.dtype))


def fill_diagonal_offset(a: TensorLike, val: TensorLike, offset: Integer) -> Tensor:
    """A copy of the matrix `a` with the scalar `val` along diagonal `offset`."""
    a = as_tensor_variable(a)
    on = eq(_matrix_offsets("fill_diagonal_offset", a), as_size(offset, "fill_diagonal_offset"))
    return switch(on, cast(as_tensor_variable(val, ndim=0), a.dtype), a)


def fill_diagonal(a: TensorLike, val: TensorLike) -> Tensor:
    """A copy of `a` with the scalar `val` wherever all the indices are equal."""
    a = as_tensor_variable(a)
    if a.ndim <= 2:
        return fill_diagonal_offset(a, val, 0)
    for axis in range(1, a.ndim):
        a = SameSize(0, axis)(a, a)
    positions = arange(a.shape[0])
    return set_subtensor(a[(positions,) * a.ndim], as_tensor_variable(val, ndim=0))


def bartlett(M: Integer) -> Tensor:
    """The triangular window of `M` points."""
    points = as_size(M, "bartlett")
    half = (cast(points, "float64") - 1) / 2
    return 1 - abs(arange(points) - half) / maximum(half, 0.5)


class Grid:
    """Indexed with slices, it gives the coordinates of a grid: `mgrid` in full, and `ogrid` ready to broadcast."""

    def __init__(self, sparse: bool) -> None:
        self.sparse = sparse

    def __getitem__(self, key: slice | tuple[slice, ...]) -> list[Tensor]:
        cuts = key if isinstance(key, tuple) else (key,)
        if not all(isinstance(item, slice) and not isinstance(item.step, complex) for item in cuts):
            raise NotImplementedError(f"A grid is indexed with slices of real steps, not {key}.")
        ranges = [arange(item.start or 0, item.stop, 1 if item.step is None else item.step) for item in cuts]
        axes = [x.dimshuffle([0 if k == axis else "x" for k in range(len(cuts))]) for axis, x in enumerate(ranges)]
        if self.sparse:
            return axes
        shape = [x.shape[0] for x in ranges]
        return [alloc(x, *shape) for x in axes]


mgrid = Grid(sparse=False)
ogrid = Grid(sparse=True)
