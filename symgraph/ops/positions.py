"""Functions of integer positions: choosing by them, counting them, and converting them."""

from __future__ import annotations

from typing import Any

from symgraph.ops.alloc import zeros
from symgraph.ops.dot import SameSize
from symgraph.ops.elemwise import pad_left
from symgraph.ops.indexing import flatnonzero, inc_subtensor, set_subtensor, take, take_along_axis
from symgraph.ops.join import join, stack
from symgraph.ops.math import add, cast, clip, eq, maximum, mul, second
from symgraph.ops.shape import Assert, as_sizes, shape_padaxis, shape_padright
from symgraph.ops.sort import argsort
from symgraph.ops.type import as_tensor_variable, discrete_dtypes


def _as_positions(x: Any, name: str) -> Any:
    x = as_tensor_variable(x)
    if x.dtype not in discrete_dtypes:
        raise TypeError(f"{name}: expected integers, but {x} is of {x.dtype}.")
    return cast(x, "int64")


def _inside(x: Any, size: Any, mode: str, name: str) -> Any:
    """The positions `x`, brought into [0, size) or checked to be there."""
    x = _as_positions(x, name)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"{name}: mode must be raise, wrap or clip, not {mode!r}.")
    if mode == "raise":
        return Assert(f"{name}: an index is out of range.", ValueError)(x, ((x >= 0) & (x < size)).all())
    return x % size if mode == "wrap" else clip(x, 0, size - 1)


def choose(a: Any, choices: Any, out: None = None, mode: str = "raise") -> Any:
    """At each place, the element of the choice that `a` names. `choices` is a list, or is stacked on axis 0."""
    if out is not None:
        raise TypeError("choose: a variable cannot be written to, so `out` must be None.")
    if isinstance(choices, list | tuple):
        common = add(*choices)
        choices = stack([second(common, choice) for choice in choices])
    choices = as_tensor_variable(choices)
    a = _inside(a, choices.shape[0], mode, "choose")
    while choices.ndim <= a.ndim:
        choices = shape_padaxis(choices, 1)
    return take_along_axis(choices, pad_left(a, choices.ndim), 0)[0]


def compress(condition: Any, x: Any, axis: int | None = None) -> Any:
    """The slices of `x` along `axis`, or its elements, for which the vector `condition` is true."""
    return take(x, flatnonzero(condition), axis)


def bincount(x: Any, weights: Any = None, minlength: Any = None, assert_nonneg: bool = False) -> Any:
    """How often each integer from 0 up occurs in the vector `x`, or the sum of its `weights`."""
    x = _as_positions(x, "bincount")
    if x.ndim != 1:
        raise TypeError(f"bincount: expected a vector, but {x} has {x.ndim} dimensions.")
    length = maximum(join(0, x, [-1]).max() + 1, minlength or 0)
    weights = cast(1, "int64") if weights is None else as_tensor_variable(weights)
    return inc_subtensor(zeros([length], weights.dtype)[_inside(x, length, "raise", "bincount")], weights)


def to_one_hot(y: Any, nb_class: Any, dtype: Any = None) -> Any:
    """For each integer of `y`, `nb_class` zeros with a one at that position."""
    y = _as_positions(y, "to_one_hot")
    return set_subtensor(take_along_axis(zeros([*y.shape, nb_class], dtype), shape_padright(y), -1), 1)


def _strides(sizes: list[Any], order: str, name: str) -> list[Any]:
    if order not in ("C", "F"):
        raise ValueError(f"{name}: order must be C or F, not {order!r}.")
    return [mul(cast(1, "int64"), *(sizes[k + 1 :] if order == "C" else sizes[:k])) for k in range(len(sizes))]


def unravel_index(indices: Any, dims: Any, order: str = "C", ndim: int | None = None) -> tuple[Any, ...]:
    """The coordinates, in an array of shape `dims`, of flat positions. A `dims` of unknown length needs `ndim`."""
    sizes = as_sizes(dims if ndim is None else [dims[k] for k in range(ndim)], "unravel_index")
    flat = _inside(indices, mul(cast(1, "int64"), *sizes), "raise", "unravel_index")
    strides = _strides(sizes, order, "unravel_index")
    return tuple(flat // stride % size for stride, size in zip(strides, sizes, strict=True))


def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    """The flat positions, in an array of shape `dims`, of a tuple of coordinates. `mode` may be one for each axis."""
    name, rank = "ravel_multi_index", len(multi_index)
    dims = Assert(f"{name}: dims needs a size for each of the {rank} coordinates.", ValueError)(
        dims, eq(as_tensor_variable(dims).shape[0], rank)
    )
    sizes, modes = [dims[k] for k in range(rank)], [mode] * rank if isinstance(mode, str) else mode
    axes = zip(multi_index, sizes, modes, _strides(sizes, order, name), strict=True)
    return add(*(_inside(x, size, how, name) * stride for x, size, how, stride in axes))


def inverse_permutation(perm: Any) -> Any:
    """The permutations that undo those along the last axis of `perm`."""
    return cast(argsort(perm), as_tensor_variable(perm).dtype)


def permute_row_elements(x: Any, y: Any, inverse: bool = False) -> Any:
    """`x` with its last axis reordered by the permutations `y`, or by their inverses. Other axes broadcast."""
    x, y = as_tensor_variable(x), argsort(y) if inverse else _as_positions(y, "permute_row_elements")
    x, y = pad_left(x, y.ndim), pad_left(y, x.ndim)
    return take_along_axis(SameSize(x.ndim - 1, x.ndim - 1)(x, y), y, -1)
