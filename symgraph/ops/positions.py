"""Functions of integer positions: choosing by them, counting them, and converting them."""

from __future__ import annotations

from collections.abc import Sequence

from symgraph.ops.alloc import alloc, zeros
from symgraph.ops.dot import SameSize
from symgraph.ops.elemwise import pad_left
from symgraph.ops.indexing import flatnonzero, inc_subtensor, set_subtensor, take, take_along_axis, wrapped_into
from symgraph.ops.join import stack
from symgraph.ops.math import add, cast, clip, eq, maximum, minimum, mul, switch
from symgraph.ops.methods import DTypeLike, Integer, Tensor, TensorLike, Tensors
from symgraph.ops.reduce import CAReduce
from symgraph.ops.shape import Assert, Shape_i, as_int64, as_size, as_sizes, shape_padaxis, shape_padright
from symgraph.ops.sort import argsort
from symgraph.ops.type import as_tensor_variable


def _as_positions(x: TensorLike, name: str) -> Tensor:
    x = as_tensor_variable(x)
    if not x.type.element.is_discrete:
        raise TypeError(f"{name}: expected integers, but {x} is of {x.dtype}.")
    return as_int64(x)


def _inside(x: TensorLike, size: Tensor, mode: str, name: str) -> Tensor:
    """The positions `x`, brought into [0, size) or checked to be there."""
    given = as_tensor_variable(x)
    x = _as_positions(given, name)
    if mode == "raise":
        inside = (x >= 0) & (x < size)
        return Assert(f"{name}: an index is out of range.", ValueError)(x, inside.all())
    if mode == "wrap":
        return wrapped_into(given, as_int64(size))
    if mode == "clip":
        return clip(x, 0, size - 1)
    raise ValueError(f"{name}: mode must be raise, wrap or clip, not {mode!r}.")


def broadcast_together(tensors: Tensors) -> list[Tensor]:
    """`tensors`, all in one shape. As in NumPy, any axis that turns out to have size 1 is repeated."""
    rank = max((x.ndim for x in tensors), default=0)
    shape: list[Tensor | None] = [None] * rank
    for x in tensors:
        for axis, repeated in enumerate(x.broadcastable):
            if not repeated:
                place = rank - x.ndim + axis
                size = Shape_i(axis)(x)
                earlier = shape[place]
                shape[place] = size if earlier is None else switch(eq(earlier, 1), size, earlier)
    return [alloc(x, *[1 if size is None else size for size in shape]) for x in tensors]


def choose(a: TensorLike, choices: TensorLike, out: None = None, mode: str = "raise") -> Tensor:
    """At each place, the element of the choice that `a` names. `choices` is a list, or is stacked on axis 0."""
    if out is not None:
        raise TypeError("choose: a variable cannot be written to, so `out` must be None.")
    if isinstance(choices, list | tuple):
        choices = stack(broadcast_together([as_tensor_variable(choice) for choice in choices]))
    choices = as_tensor_variable(choices)
    a = _inside(a, choices.shape[0], mode, "choose")
    while choices.ndim <= a.ndim:
        choices = shape_padaxis(choices, 1)
    return take_along_axis(choices, pad_left(a, choices.ndim), 0)[0]


def compress(condition: TensorLike, x: TensorLike, axis: Integer | None = None) -> Tensor:
    """The slices of `x` along `axis`, or its elements, for which the vector `condition` is true."""
    return take(x, flatnonzero(condition), axis)


def bincount(
    x: TensorLike, weights: TensorLike | None = None, minlength: Integer | None = None, assert_nonneg: bool = False
) -> Tensor:
    """How often each integer from 0 up occurs in the vector `x`, or the sum of its `weights`."""
    x = _as_positions(x, "bincount")
    if x.ndim != 1:
        raise TypeError(f"bincount: expected a vector, but {x} has {x.ndim} dimensions.")
    least, largest = [CAReduce(op.scalar_op)(x) for op in (minimum, maximum)]  # an empty vector has these too
    length = maximum(largest + 1, as_size(0 if minlength is None else minlength, "bincount"))
    weights = cast(1, "int64") if weights is None else as_tensor_variable(weights)
    length = Assert("bincount: an index is out of range.", ValueError)(length, (least >= 0) & (largest < length))
    return inc_subtensor(zeros([length], weights.dtype)[x], weights)


def to_one_hot(y: TensorLike, nb_class: Integer, dtype: DTypeLike = None) -> Tensor:
    """For each integer of `y`, `nb_class` zeros with a one at that position."""
    y = _as_positions(y, "to_one_hot")
    blank = zeros([*y.shape, nb_class], dtype)
    return set_subtensor(take_along_axis(blank, shape_padright(y), -1), 1)


def _product(sizes: Tensors) -> Tensor:
    return mul(cast(1, "int64"), *sizes)


def _strides(sizes: Tensors, order: str, name: str) -> list[Tensor]:
    if order == "C":
        return [_product(sizes[axis + 1 :]) for axis in range(len(sizes))]
    if order == "F":
        return [_product(sizes[:axis]) for axis in range(len(sizes))]
    raise ValueError(f"{name}: order must be C or F, not {order!r}.")


def unravel_index(
    indices: TensorLike, dims: TensorLike, order: str = "C", ndim: int | None = None
) -> tuple[Tensor, ...]:
    """The coordinates, in an array of shape `dims`, of flat positions. A `dims` of unknown length needs `ndim`."""
    name = "unravel_index"
    if ndim is not None:
        vector = dims if isinstance(dims, Sequence) else as_tensor_variable(dims)
        dims = [vector[axis] for axis in range(ndim)]
    sizes = as_sizes(dims, name)
    flat = _inside(indices, _product(sizes), "raise", name)
    strides = _strides(sizes, order, name)
    return tuple([flat // stride % size for stride, size in zip(strides, sizes, strict=True)])


def ravel_multi_index(
    multi_index: Sequence[TensorLike], dims: TensorLike, mode: str | Sequence[str] = "raise", order: str = "C"
) -> Tensor:
    """The flat positions, in an array of shape `dims`, of a tuple of coordinates. `mode` may be one for each axis."""
    name = "ravel_multi_index"
    rank = len(multi_index)
    dims = as_tensor_variable(dims)
    has_rank = Assert(f"{name}: dims needs a size for each of the {rank} coordinates.", ValueError)
    dims = has_rank(dims, eq(dims.shape[0], rank))
    sizes = [as_size(dims[axis], name) for axis in range(rank)]
    modes = [mode] * rank if isinstance(mode, str) else mode
    axes = zip(multi_index, sizes, modes, _strides(sizes, order, name), strict=True)
    return add(*[_inside(x, size, how, name) * stride for x, size, how, stride in axes])


def inverse_permutation(perm: TensorLike) -> Tensor:
    """The permutations that undo those along the last axis of `perm`."""
    perm = as_tensor_variable(perm)
    return cast(argsort(perm), perm.dtype)


def permute_row_elements(x: TensorLike, y: TensorLike, inverse: bool = False) -> Tensor:
    """`x` with its last axis reordered by the permutations `y`, or by their inverses. Other axes broadcast."""
    x = as_tensor_variable(x)
    y = argsort(y) if inverse else _as_positions(y, "permute_row_elements")
    rank = max(x.ndim, y.ndim)
    x = pad_left(x, rank)
    y = pad_left(y, rank)
    return take_along_axis(SameSize(rank - 1, rank - 1)(x, y), y, -1)
