"""Adding, moving, reversing and repeating axes."""

from __future__ import annotations

from collections.abc import Sequence

from symgraph.ops.alloc import alloc, arange
from symgraph.ops.arrays.arguments import as_array, need_rank, ordered_axes, sizes
from symgraph.ops.checks import bad, checked_size
from symgraph.ops.elemwise import normalize_axes, normalize_axis
from symgraph.ops.indexing import take
from symgraph.ops.math import ge, le, mul
from symgraph.ops.methods import Axes, Integer, Tensor, TensorLike
from symgraph.ops.positions import broadcast_together
from symgraph.ops.shape import as_sizes, flatten, reshape, shape_padright, swapaxes, transpose

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "broadcast_to", "expand_dims", "flip", "fliplr",
    "flipud", "matrix_transpose", "moveaxis", "permute_dims", "ravel", "resize", "rot90", "sliding_window_view",
]  # fmt: skip


def expand_dims(a: TensorLike, axis: int | Sequence[int] = 0) -> Tensor:
    """`a` with a broadcastable axis at each position `axis` of the result."""
    a = as_array(a)
    added = list(axis) if isinstance(axis, Sequence) else [axis]
    ndim = a.ndim + len(added)
    new = normalize_axes(added, ndim)
    old = iter(range(a.ndim))
    return a.dimshuffle(["x" if k in new else next(old) for k in range(ndim)])


def moveaxis(a: TensorLike, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """`a` with the axes `source` at the positions `destination`, and the others in their order."""
    a = as_array(a)
    moved = ordered_axes(source, a.ndim)
    places = ordered_axes(destination, a.ndim)
    if len(moved) != len(places):
        raise bad("moveaxis", f"source has {len(moved)} axes, but destination {len(places)}")
    rest = iter([k for k in range(a.ndim) if k not in moved])
    return a.dimshuffle([moved[places.index(k)] if k in places else next(rest) for k in range(a.ndim)])


def permute_dims(a: TensorLike, axes: Sequence[int] | None = None) -> Tensor:
    """`transpose`."""
    return transpose(a, axes)


def matrix_transpose(x: TensorLike, /) -> Tensor:
    """`x` with its last two axes exchanged: `x.mT`."""
    x = as_array(x)
    need_rank("matrix_transpose", x, 2)
    return swapaxes(x, -1, -2)


def ravel(a: TensorLike, order: str = "C") -> Tensor:
    """The elements as a vector: with the last axis changing fastest, or in the order "F" the first."""
    return flatten(reshaped(a, None, order))


def reshaped(a: TensorLike, shape: TensorLike | None, order: str) -> Tensor:
    """NumPy's `reshape`. With no shape, it is only the array whose elements in C order are those to read."""
    if order not in ("C", "F"):
        raise bad(
            "reshape", f'a variable has no layout in memory, so order must be "C" or "F", not {order!r}', TypeError
        )
    source = as_array(a) if order == "C" else as_array(a).T
    if shape is None:
        return source
    return reshape(source, shape) if order == "C" else reshape(source, as_sizes(shape, "reshape")[::-1]).T


def resize(a: TensorLike, new_shape: TensorLike) -> Tensor:
    """An array of `new_shape`, filled by going through the elements of `a` as often as it takes."""
    shape = as_sizes(new_shape, "resize")
    return reshape(take(a, arange(mul(1, *shape)), mode="wrap"), shape)


def flip(m: TensorLike, axis: Axes = None) -> Tensor:
    """`m` reversed along `axis`, or along all."""
    m = as_array(m)
    axes = normalize_axes(axis, m.ndim)
    return m[tuple([slice(None, None, -1 if k in axes else None) for k in range(m.ndim)])]


def fliplr(m: TensorLike) -> Tensor:
    """`flip` along axis 1."""
    return flip(m, 1)


def flipud(m: TensorLike) -> Tensor:
    """`flip` along axis 0."""
    return flip(m, 0)


def rot90(m: TensorLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    """`m` turned by `k` right angles, from the first of `axes` towards the second."""
    m = as_array(m)
    if len(axes) != 2:
        raise bad("rot90", f"expected two axes, not {axes}")
    first, second = ordered_axes(axes, m.ndim)
    if not isinstance(k, int) and not hasattr(k, "__index__"):
        raise bad("rot90", f"k must be an integer known as the graph is built, not {k}", TypeError)
    reversed_axes = [(), (second,), (first, second), (first,)][k % 4]
    return swapaxes(flip(m, reversed_axes), first, second) if k % 2 else flip(m, reversed_axes)


def broadcast_to(array: TensorLike, shape: TensorLike) -> Tensor:
    """`array` repeated to fill `shape`. As in NumPy, any axis of size 1 is, whether or not it is broadcastable."""
    array = as_array(array)
    target = as_sizes(shape, "broadcast_to")
    if array.ndim > len(target):
        raise bad("broadcast_to", f"the array has {array.ndim} dimensions, but the shape only {len(target)}")
    return alloc(array, *target)


def broadcast_arrays(*args: TensorLike) -> tuple[Tensor, ...]:
    """The arrays, all in one shape. Any axis that turns out to have size 1 is repeated."""
    return tuple(broadcast_together([as_array(x) for x in args]))


def as_3d(x: TensorLike) -> Tensor:
    x = as_array(x, 2)
    return shape_padright(x) if x.ndim == 2 else x


def _one_or_tuple(arrays: list[Tensor]) -> Tensor | tuple[Tensor, ...]:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def atleast_1d(*arys: TensorLike) -> Tensor | tuple[Tensor, ...]:
    """Each array with at least one axis."""
    return _one_or_tuple([as_array(x, 1) for x in arys])


def atleast_2d(*arys: TensorLike) -> Tensor | tuple[Tensor, ...]:
    """Each array with at least two axes. A vector becomes a row."""
    return _one_or_tuple([as_array(x, 2) for x in arys])


def atleast_3d(*arys: TensorLike) -> Tensor | tuple[Tensor, ...]:
    """Each array with at least three axes. A vector becomes (1, n, 1), and a matrix (m, n, 1)."""
    return _one_or_tuple([as_3d(x) for x in arys])


def sliding_window_view(x: TensorLike, window_shape: TensorLike, axis: Axes = None) -> Tensor:
    """Every window of `window_shape` along `axis`, or along all. The windows' own axes come last."""
    x = as_array(x)
    widths = as_sizes(window_shape, "sliding_window_view")
    given: Sequence[Integer] = range(x.ndim)
    if axis is not None:
        given = axis if isinstance(axis, Sequence) else [axis]  # type: ignore[list-item]  # an array is refused below
    if len(widths) != len(given):
        raise bad("sliding_window_view", f"there are {len(widths)} sizes of window, but {len(given)} axes")
    for width, along in zip(widths, [normalize_axis(k, x.ndim) for k in given], strict=True):
        length = sizes(x)[along]
        fault = "a window of {} does not fit an axis of {}"
        width = checked_size(width, ge(width, 0), "sliding_window_view", fault, width, length)
        count = checked_size(length - width + 1, le(width, length), "sliding_window_view", fault, width, length)
        x = moveaxis(take(x, shape_padright(arange(count)) + arange(width), along), along + 1, -1)
    return x
