"""Making arrays. Where NumPy would choose float64 of its own accord, these choose floatX."""

from __future__ import annotations

import numpy as np

from symgraph.config import config
from symgraph.dlpack import from_host_memory
from symgraph.dtype import DTYPES
from symgraph.ops import math
from symgraph.ops.alloc import AllocEmpty, alloc, arange, eye
from symgraph.ops.arrange import tri
from symgraph.ops.arrays.arguments import (
    along,
    as_array,
    common_dtype,
    in_dtype,
    need_choice,
    need_rank,
    sizes,
)
from symgraph.ops.arrays.axes import flip, moveaxis
from symgraph.ops.checks import checked_size
from symgraph.ops.diagonal import diag
from symgraph.ops.elemwise import pad_left
from symgraph.ops.indexing import flatnonzero, nonzero
from symgraph.ops.join import stack
from symgraph.ops.methods import DTypeLike, Integer, Tensor, TensorLike
from symgraph.ops.shape import as_size, as_sizes, flatten, shape_padright, with_axes_of
from symgraph.ops.type import constant, dtype_name, upcast

__all__ = [
    "astype", "diag_indices", "diagflat", "empty", "empty_like", "full", "full_like", "geomspace", "identity",
    "indices", "ix_", "linspace", "logspace", "meshgrid", "tril_indices", "triu_indices", "vander",
]  # fmt: skip


def asarray(a: TensorLike, dtype: DTypeLike = None, *, copy: bool | None = None) -> Tensor:
    """A tensor from a variable, a value, or nested lists of both. `copy` has no effect, since none is ever changed."""
    if dtype is None:
        return as_array(a)
    return in_dtype(a, dtype_name(dtype))


def astype(x: TensorLike, dtype: DTypeLike, /, *, copy: bool = True) -> Tensor:
    """`cast`."""
    return math.cast(x, dtype)


def empty(shape: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """An array whose elements may be anything."""
    return AllocEmpty(dtype)(*as_sizes(shape, "empty"))


def empty_like(prototype: TensorLike, dtype: DTypeLike = None, *, shape: TensorLike | None = None) -> Tensor:
    """`empty`, with the shape and dtype of `prototype` unless they are given."""
    model = as_array(prototype)
    return empty(sizes(model) if shape is None else shape, dtype or model.dtype)


def full(shape: TensorLike, fill_value: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """An array of `fill_value`, which broadcasts to `shape`."""
    return alloc(asarray(fill_value, dtype), *as_sizes(shape, "full"))


def full_like(
    a: TensorLike, fill_value: TensorLike, dtype: DTypeLike = None, *, shape: TensorLike | None = None
) -> Tensor:
    """`full`, with the shape and dtype of `a` unless they are given."""
    a = as_array(a)
    if shape is not None:
        return full(shape, fill_value, dtype or a.dtype)
    return with_axes_of(full(sizes(a), fill_value, dtype or a.dtype), a.type)


def identity(n: Integer, dtype: DTypeLike = None) -> Tensor:
    """The n by n identity matrix."""
    return eye(n, dtype=dtype)


def _endpoints(dtype: DTypeLike, *values: TensorLike) -> tuple[list[Tensor], str]:
    """The values in one shape, and in floats fit to compute a result of `dtype` in; and that dtype."""
    natural = common_dtype(*values, 0.0)
    result = natural if dtype is None else dtype_name(dtype)
    working = DTYPES[upcast(natural, result)].compute
    tensors = [in_dtype(x, working) for x in values]
    ndim = max(x.ndim for x in tensors)
    return [pad_left(x, ndim) for x in tensors], result


def _spaced(caller: str, start: Tensor, stop: Tensor, num: Integer, endpoint: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The values along axis 0, their positions and the step."""
    count = as_size(num, caller)
    count = checked_size(count, math.ge(count, 0), caller, "num cannot be negative, but is {}", count)
    steps = count - 1 if endpoint else count
    real = start.type.element.part
    positions = shape_padright(arange(count), start.ndim)
    step = (stop - start) / math.cast(math.maximum(steps, 1), real)
    values = math.cast(positions, real) * step + start
    if endpoint:
        values = math.switch(math.eq(positions, math.maximum(steps, 1)), stop, values)
    return values, positions, math.switch(steps > 0, step, in_dtype(np.nan, step.dtype))


def linspace(
    start: TensorLike,
    stop: TensorLike,
    num: Integer = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Tensor | tuple[Tensor, Tensor]:
    """`num` evenly spaced values from `start` to `stop`, along a new `axis`; with `retstep`, also their spacing."""
    (first, last), result = _endpoints(dtype, start, stop)
    values, _, step = _spaced("linspace", first, last, num, endpoint)
    if DTYPES[result].is_integer:
        values = math.floor(values)
    values = moveaxis(math.cast(values, result), 0, axis)
    return (values, step) if retstep else values


def logspace(
    start: TensorLike,
    stop: TensorLike,
    num: Integer = 50,
    endpoint: bool = True,
    base: TensorLike = 10.0,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Tensor:
    """`base` to the powers of `linspace`."""
    (first, last, root), result = _endpoints(dtype, start, stop, base)
    exponents, _, _ = _spaced("logspace", first, last, num, endpoint)
    return moveaxis(math.cast(root**exponents, result), 0, axis)


def geomspace(
    start: TensorLike,
    stop: TensorLike,
    num: Integer = 50,
    endpoint: bool = True,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Tensor:
    """`num` values from `start` to `stop`, each a fixed multiple of the one before."""
    floats = np.zeros((), dtype_name(dtype) if dtype is not None else config.floatX)
    (first, last, _), result = _endpoints(dtype, start, stop, floats)
    sign = math.sgn(first)
    exponents, positions, _ = _spaced("geomspace", math.log10(first / sign), math.log10(last / sign), num, endpoint)
    values = 10**exponents * sign
    if endpoint:
        values = math.switch(math.eq(positions, as_size(num, "geomspace") - 1), last, values)
    return moveaxis(math.cast(math.switch(math.eq(positions, 0), first, values), result), 0, axis)


def meshgrid(*xi: TensorLike, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    """The coordinates of a grid, from those along each axis. With "xy" the first two axes are exchanged."""
    need_choice("meshgrid", "indexing", indexing, ["xy", "ij"])
    vectors = [flatten(as_array(x)) for x in xi]
    axes = list(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        axes[:2] = 1, 0
    lines = [along(vector, axis, len(xi)) for vector, axis in zip(vectors, axes, strict=True)]
    if sparse:
        return tuple(lines)
    shape = [vectors[k].shape[0] for k in axes]
    return tuple([alloc(line, *shape) for line in lines])


def indices(dimensions: TensorLike, dtype: DTypeLike = "int64", sparse: bool = False) -> Tensor | tuple[Tensor, ...]:
    """The position along each axis of each element of an array of shape `dimensions`."""
    ranges = [arange(size, dtype=dtype) for size in as_sizes(dimensions, "indices")]
    grids = meshgrid(*ranges, sparse=sparse, indexing="ij")
    return grids if sparse else stack(list(grids))


def ix_(*args: TensorLike) -> tuple[Tensor, ...]:
    """Indices that select every combination of these vectors of positions, or of bools."""
    vectors = [as_array(x) for x in args]
    for vector in vectors:
        need_rank("ix_", vector, 1, 1)
    return meshgrid(*[flatnonzero(x) if x.type.element.is_bool else x for x in vectors], sparse=True, indexing="ij")


def diag_indices(n: Integer, ndim: int = 2) -> tuple[Tensor, ...]:
    """The indices of the main diagonal."""
    return (arange(n),) * ndim


def tril_indices(n: Integer, k: Integer = 0, m: Integer | None = None) -> tuple[Tensor, ...]:
    """The rows and the columns of the elements on and below diagonal `k` of an n by m matrix."""
    return nonzero(tri(n, m, k, "bool"))


def triu_indices(n: Integer, k: Integer = 0, m: Integer | None = None) -> tuple[Tensor, ...]:
    """The rows and the columns of the elements on and above diagonal `k` of an n by m matrix."""
    return nonzero(~tri(n, m, as_size(k, "triu_indices") - 1, "bool"))


def diagflat(v: TensorLike, k: int = 0) -> Tensor:
    """The matrix with the elements of `v` on diagonal `k`."""
    return diag(flatten(as_array(v)), k)


def vander(x: TensorLike, N: Integer | None = None, increasing: bool = False) -> Tensor:
    """A column for each of the first `N` powers of the vector `x`, the highest first."""
    x = as_array(x)
    need_rank("vander", x, 1, 1)
    count = x.shape[0] if N is None else as_size(N, "vander")
    dtype = upcast(x.dtype, "int64" if x.type.element.is_discrete else config.floatX)
    powers = math.cast(shape_padright(x), dtype) ** math.cast(arange(count), dtype)
    return powers if increasing else flip(powers, 1)


def from_dlpack(x: object, /) -> Tensor:
    """A constant that holds a copy of another library's array in host memory."""
    return constant(from_host_memory(x))  # type: ignore[arg-type]  # anything else is refused there
