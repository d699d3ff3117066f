"""What NumPy's functions do with a variable: build the graph that has their value, or raise TypeError.

Each builder has NumPy's names for its arguments, in NumPy's order. One that it lacks is refused, as is any `out`.
"""

from __future__ import annotations

import inspect
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from symgraph.graph.basic import Variable
from symgraph.ops import alloc, arrange, cumulative, diagonal, dot, indexing, join, math, positions, shape, sort
from symgraph.ops.einsum import einsum
from symgraph.ops.elemwise import normalize_axes, normalize_axis
from symgraph.ops.linalg import decompose, matrix, solve
from symgraph.ops.methods import Axes, DTypeLike, Tensor, TensorLike, undecided
from symgraph.ops.numpy_ufuncs import floating, refuse, truth, unboxed, widened
from symgraph.ops.type import as_tensor_variable, plain_value


class _Unsupported(Exception):
    """A builder cannot give NumPy's value for these arguments. The message says for which it can."""


def _only(condition: bool, what: str) -> None:
    if not condition:
        raise _Unsupported(what)


def _counted(items: TensorLike) -> TensorLike:
    """An argument whose items NumPy would count."""
    if isinstance(items, Tensor) and items.ndim == 1:
        try:
            return list(items)
        except ValueError:
            raise _Unsupported(f"if the length of {items} is known") from None
    return items


# Elements


def _clip(
    a: TensorLike,
    a_min: TensorLike | None = None,
    a_max: TensorLike | None = None,
    out: None = None,
    *,
    min: TensorLike | None = None,
    max: TensorLike | None = None,
) -> Tensor:
    """Where the bounds cross, the upper one wins."""
    x = as_tensor_variable(a)
    for bound, limit in (a_min, math.maximum), (min, math.maximum), (a_max, math.minimum), (max, math.minimum):
        if bound is not None:
            x = limit(x, bound)
    return x


def _round(a: Tensor, decimals: int = 0, out: None = None) -> Tensor:
    if a.type.element.is_discrete:
        _only(decimals >= 0, "to 0 or more decimals, for integers")
        return a
    if decimals == 0:
        return math.round(a)
    scale = np.asarray(10.0 ** abs(decimals), a.dtype)
    return math.round(a * scale) / scale if decimals > 0 else math.round(a / scale) * scale


def _nan_to_num(
    x: Tensor, copy: bool = True, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    _only(bool(copy) and not x.type.element.is_complex, "for a copy of real numbers")
    if x.type.element.is_discrete:
        return x
    limits = np.finfo(x.dtype)
    high = math.cast(limits.max if posinf is None else posinf, x.dtype)
    low = math.cast(limits.min if neginf is None else neginf, x.dtype)
    finite = math.switch(math.isinf(x), math.switch(x > 0, high, low), x)
    return math.switch(math.isnan(x), math.cast(nan, x.dtype), finite)


def _where(condition: TensorLike, x: TensorLike | None = None, y: TensorLike | None = None) -> object:
    if x is None and y is None:
        return indexing.nonzero(condition)
    if x is None or y is None:
        raise ValueError("where: give both x and y, or neither.")
    return math.switch(condition, x, y)


def _polyval(p: TensorLike, x: TensorLike) -> Tensor:
    x = as_tensor_variable(x)
    return reduce(
        lambda total, coefficient: total * x + coefficient, as_tensor_variable(_counted(p)), alloc.zeros_like(x)
    )


def _full_like(a: Tensor, fill_value: TensorLike, dtype: DTypeLike = None) -> Tensor:
    return alloc.alloc(math.cast(plain_value(fill_value), dtype or a.dtype), *[a.shape[k] for k in range(a.ndim)])


# Shapes


def _reshape(a: Tensor, shape: TensorLike, order: str = "C") -> Tensor:
    _only(order == "C", "in the order 'C'")
    return a.reshape(shape)


def _squeeze(a: Tensor, axis: Axes = None) -> Tensor:
    """Without `axis`, only broadcastable axes go: the rank must be known now."""
    if axis is None:
        return a.squeeze()
    axes = normalize_axes(axis, a.ndim)
    return shape.addbroadcast(a, *axes).dimshuffle([k for k in range(a.ndim) if k not in axes])


def _expand_dims(a: Tensor, axis: int | Sequence[int]) -> Tensor:
    ndim = a.ndim + np.size(axis)
    new = normalize_axes(axis, ndim)
    old = iter(range(a.ndim))
    return a.dimshuffle(["x" if k in new else next(old) for k in range(ndim)])


def _at_least(ndim: int, x: TensorLike) -> Tensor:
    x = as_tensor_variable(x)
    if ndim == 3 and x.ndim < 3:
        return shape.shape_padright(_at_least(2, x))
    return shape.shape_padleft(x, max(ndim - x.ndim, 0))


def _each_at_least(ndim: int, *arrays: TensorLike) -> Tensor | tuple[Tensor, ...]:
    padded = tuple(_at_least(ndim, x) for x in arrays)
    return padded if len(padded) > 1 else padded[0]


def _concatenate(arrays: Sequence[TensorLike], axis: int | None = 0, out: None = None) -> Tensor:
    if axis is None:
        return join.join(0, *[shape.flatten(x) for x in arrays])
    return join.join(axis, *arrays)


def _hstack(tup: Sequence[TensorLike]) -> Tensor:
    parts = [_at_least(1, x) for x in tup]
    return join.join(0 if parts[0].ndim == 1 else 1, *parts)


def _column_stack(tup: Sequence[TensorLike]) -> Tensor:
    parts = [_at_least(1, x) for x in tup]
    return join.join(1, *[shape.shape_padright(x) if x.ndim == 1 else x for x in parts])


def _roll(a: Tensor, shift: Any, axis: Any = None) -> Tensor:
    for count, along in np.broadcast(np.array(_counted(shift), object), np.array(axis, object)):
        a = arrange.roll(a, count, along)
    return a


def _broadcast_arrays(*args: TensorLike) -> tuple[Tensor, ...]:
    model = reduce(math.second, args)
    return tuple(math.second(model, x) for x in args)


def _pad(array: Tensor, pad_width: TensorLike, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    _only(mode in ("constant", "edge", "wrap", "symmetric", "reflect"), "in the modes that `pad` has")
    _only(np.ndim(constant_values) == 0, "with one constant value")
    return arrange.pad(array, pad_width, mode, math.cast(plain_value(constant_values), array.dtype))


def _diff(a: Tensor, n: int = 1, axis: int = -1) -> Tensor:
    _only(a.dtype != "bool", "for numbers")
    return cumulative.diff(a, n, axis)


# Products


def _inner(a: TensorLike, b: TensorLike) -> Tensor:
    a = as_tensor_variable(a)
    b = as_tensor_variable(b)
    return dot.tensordot(a, b, ([a.ndim - 1], [b.ndim - 1])) if a.ndim and b.ndim else a * b


def _kron(a: TensorLike, b: TensorLike) -> Tensor:
    ndim = max(as_tensor_variable(a).ndim, as_tensor_variable(b).ndim)
    left = as_tensor_variable(a, ndim=ndim)
    right = as_tensor_variable(b, ndim=ndim)
    if not ndim:
        return left * right
    product = _expand_dims(left, range(1, 2 * ndim, 2)) * _expand_dims(right, range(0, 2 * ndim, 2))
    return product.reshape([left.shape[k] * right.shape[k] for k in range(ndim)])


def _einsum(subscripts: str, *operands: TensorLike, out: None = None, optimize: object = False) -> Tensor:
    _only(isinstance(subscripts, str), "with subscripts in a string")
    return einsum(subscripts, *operands)


def _norm(x: Tensor, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    x = floating(x)
    axes = normalize_axes(axis, x.ndim)
    if ord is None or (ord == "fro" and len(axes) == 2):
        return x.norm(2, axes, keepdims)
    if len(axes) == 1 and not isinstance(ord, str):
        return x.norm(ord, axes, keepdims)
    _only(x.ndim == 2 and axis is None, "of this order for vectors, or for one whole matrix")
    result = matrix.norm(x, ord)
    return shape.shape_padleft(result, 2) if keepdims else result


def _one_matrix(a: TensorLike) -> Tensor:
    a = floating(a)
    _only(a.ndim == 2, "for one matrix")
    return a


def _matrices(a: Tensor) -> Tensor:
    _only(a.ndim >= 2, "for matrices")
    return a


def _qr(a: Tensor, mode: str = "reduced") -> object:
    _only(mode in ("reduced", "complete", "r"), "in the modes reduced, complete and r")
    return decompose.qr(_one_matrix(a), mode)


def _named(fields: str, result: Any) -> object:
    """NumPy gives several results in a named tuple."""
    return namedtuple("Result", fields)(*result) if isinstance(result, list | tuple) else result


def _max(a: Tensor, axis: Axes = None, out: None = None, keepdims: bool = False) -> Tensor:
    return a.max(axis, keepdims)


def _min(a: Tensor, axis: Axes = None, out: None = None, keepdims: bool = False) -> Tensor:
    return a.min(axis, keepdims)


def _spread(
    method: str,
    a: Tensor,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: None = None,
    ddof: int = 0,
    keepdims: bool = False,
) -> object:
    _only(dtype is None or np.dtype(dtype).kind == "f", "in a float dtype")
    return getattr(a if dtype is None else a.astype(dtype), method)(axis=axis, ddof=ddof, keepdims=keepdims)


_BUILDERS: dict[Callable[..., object], Callable[..., object]] = {
    # Elements
    np.allclose: lambda a, b, rtol=1e-5, atol=1e-8, equal_nan=False: undecided(
        math.allclose(a, b, rtol, atol, equal_nan)
    ),
    np.isclose: lambda a, b, rtol=1e-5, atol=1e-8, equal_nan=False: undecided(
        math.isclose(a, b, rtol, atol, equal_nan)
    ),
    np.angle: lambda z: math.angle(z),
    np.around: _round,
    np.round: _round,
    np.clip: _clip,
    np.copy: lambda a, order="K": a.copy(),
    np.fix: lambda x, out=None: math.trunc(x),
    np.nan_to_num: _nan_to_num,
    np.polyval: _polyval,
    np.where: _where,
    np.full_like: _full_like,
    np.ones_like: lambda a, dtype=None: a.ones_like(dtype),
    np.zeros_like: lambda a, dtype=None: a.zeros_like(dtype),
    # Reductions
    np.all: lambda a, axis=None, out=None, keepdims=False: a.all(axis, keepdims),
    np.any: lambda a, axis=None, out=None, keepdims=False: a.any(axis, keepdims),
    np.argmax: lambda a, axis=None, out=None, *, keepdims=False: a.argmax(axis, keepdims),
    np.argmin: lambda a, axis=None, out=None, *, keepdims=False: a.argmin(axis, keepdims),
    np.amax: _max,
    np.max: _max,
    np.amin: _min,
    np.min: _min,
    np.count_nonzero: lambda a, axis=None, *, keepdims=False: truth(a).sum(axis, keepdims=keepdims),
    np.cumprod: lambda a, axis=None, dtype=None, out=None: widened(a, dtype).cumprod(axis),
    np.cumsum: lambda a, axis=None, dtype=None, out=None: widened(a, dtype).cumsum(axis),
    np.diff: _diff,
    np.mean: lambda a, axis=None, dtype=None, out=None, keepdims=False: a.mean(axis, dtype, keepdims=keepdims),
    np.prod: lambda a, axis=None, dtype=None, out=None, keepdims=False: a.prod(axis, dtype, keepdims),
    np.ptp: lambda a, axis=None, out=None, keepdims=False: a.max(axis, keepdims) - a.min(axis, keepdims),
    np.std: partial(_spread, "std"),
    np.sum: lambda a, axis=None, dtype=None, out=None, keepdims=False: a.sum(axis, dtype, keepdims),
    np.var: partial(_spread, "var"),
    # Shapes
    np.append: lambda arr, values, axis=None: _concatenate([arr, values], axis),
    np.atleast_1d: partial(_each_at_least, 1),
    np.atleast_2d: partial(_each_at_least, 2),
    np.atleast_3d: partial(_each_at_least, 3),
    np.broadcast_arrays: _broadcast_arrays,
    np.column_stack: _column_stack,
    np.concatenate: _concatenate,
    np.dstack: lambda tup: join.join(2, *[_at_least(3, x) for x in tup]),
    np.expand_dims: _expand_dims,
    np.flip: lambda m, axis=None: m[
        tuple(slice(None, None, -1 if k in normalize_axes(axis, m.ndim) else None) for k in range(m.ndim))
    ],
    np.fliplr: lambda m: m[:, ::-1],
    np.flipud: lambda m: m[::-1],
    np.hstack: _hstack,
    np.pad: _pad,
    np.ravel: lambda a, order="C": _reshape(a, [-1], order),
    np.repeat: lambda a, repeats, axis=None: a.repeat(repeats, axis),
    np.reshape: _reshape,
    np.roll: _roll,
    np.size: lambda a, axis=None: a.size if axis is None else a.shape[normalize_axis(axis, a.ndim)],
    np.squeeze: _squeeze,
    np.stack: lambda arrays, axis=0, out=None: join.stack(list(arrays), axis=axis),
    np.swapaxes: lambda a, axis1, axis2: a.swapaxes(axis1, axis2),
    np.tile: lambda A, reps: arrange.tile(A, _counted(reps)),
    np.transpose: lambda a, axes=None: a.transpose(axes),
    np.vstack: lambda tup: join.join(0, *[_at_least(2, x) for x in tup]),
    # Selecting
    np.argsort: lambda a, axis=-1, kind=None, order=None: sort.argsort(
        _at_least(1, a), axis, kind or "quicksort", order
    ),
    np.choose: lambda a, choices, out=None, mode="raise": positions.choose(a, choices, None, mode),
    np.compress: lambda condition, a, axis=None, out=None: positions.compress(condition, a, axis),
    np.diag: lambda v, k=0: diagonal.diag(v, k),
    np.diagonal: lambda a, offset=0, axis1=0, axis2=1: a.diagonal(offset, axis1, axis2),
    np.flatnonzero: lambda a: indexing.flatnonzero(a.flatten()),
    np.nonzero: lambda a: a.nonzero(),
    np.searchsorted: lambda a, v, side="left", sorter=None: sort.searchsorted(a, v, side, sorter),
    np.sort: lambda a, axis=-1, kind=None, order=None: sort.sort(a, axis, kind or "quicksort", order),
    np.take: lambda a, indices, axis=None, out=None, mode="raise": a.take(indices, axis, mode),
    np.take_along_axis: lambda arr, indices, axis=-1: indexing.take_along_axis(arr, indices, axis),
    np.trace: lambda a, offset=0, axis1=0, axis2=1: a.trace(offset, axis1, axis2),
    np.tril: lambda m, k=0: arrange.tril(_matrices(m), k),
    np.triu: lambda m, k=0: arrange.triu(_matrices(m), k),
    # Products and linear algebra
    np.dot: lambda a, b, out=None: dot.dot(a, b),
    np.einsum: _einsum,
    np.inner: _inner,
    np.kron: _kron,
    np.outer: lambda a, b, out=None: dot.outer(a, b),
    np.tensordot: lambda a, b, axes=2: dot.tensordot(a, b, axes),
    np.vdot: lambda a, b: dot.dot(math.conj(shape.flatten(a)), shape.flatten(b)),
    np.linalg.cholesky: lambda a: solve.cholesky(_one_matrix(a)),
    np.linalg.det: lambda a: solve.det(_one_matrix(a)),
    np.linalg.eigh: lambda a, UPLO="L": _named("eigenvalues eigenvectors", decompose.eigh(_one_matrix(a), UPLO)),
    np.linalg.eigvalsh: lambda a, UPLO="L": decompose.eigh(_one_matrix(a), UPLO)[0],
    np.linalg.inv: lambda a: solve.matrix_inverse(_one_matrix(a)),
    np.linalg.matmul: lambda x1, x2: dot.matmul(x1, x2),
    np.linalg.matrix_power: lambda a, n: matrix.matrix_power(a, n),
    np.linalg.multi_dot: lambda arrays, *, out=None: matrix.matrix_dot(*arrays),
    np.linalg.norm: _norm,
    np.linalg.pinv: lambda a: decompose.pinv(_one_matrix(a)),
    np.linalg.qr: lambda a, mode="reduced": _named("Q R", _qr(a, mode)),
    np.linalg.slogdet: lambda a: _named("sign logabsdet", solve.slogdet(_one_matrix(a))),
    np.linalg.solve: lambda a, b: solve.solve(_one_matrix(a), floating(b)),
    np.linalg.svd: lambda a, full_matrices=True, compute_uv=True: _named(
        "U S Vh", decompose.svd(_one_matrix(a), full_matrices, compute_uv)
    ),
}

# NumPy's own code for these only reads attributes, indexes and transposes.
_AS_THEY_ARE = {
    np.array_split, np.dsplit, np.hsplit, np.imag, np.may_share_memory, np.moveaxis, np.ndim, np.real, np.rollaxis,
    np.shape, np.shares_memory, np.split, np.vsplit,
}  # fmt: skip

# NumPy's own code for these takes a variable for one number, and only moves, adds and multiplies it.
_ON_SCALARS = {np.block, np.broadcast_to, np.convolve, np.diagflat, np.ediff1d, np.meshgrid, np.resize}

# These ask only about the dtype, so are given an array in the variable's place.
_ON_DTYPES = {np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj, np.result_type}


def apply_function(function: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> object:
    """`Tensor.__array_function__`."""
    name = f"{function.__module__}.{function.__name__}"
    if function in _ON_DTYPES:
        return function(*map(_of_its_dtype, arguments), **{key: _of_its_dtype(x) for key, x in options.items()})
    if function in _AS_THEY_ARE:
        return _as_it_is(name, function, arguments, options)
    if function in _ON_SCALARS and _has_only_scalars([*arguments, *options.values()]):
        return function._implementation(*arguments, **options)
    build = _BUILDERS.get(function) or refuse(name)
    try:
        bound = inspect.signature(build).bind(*map(unboxed, arguments), **options)
    except TypeError as error:
        refuse(name, f"not with these arguments ({error})")
    if bound.arguments.get("out") is not None:
        refuse(name, "not with out")
    try:
        return build(*bound.args, **bound.kwargs)
    except _Unsupported as error:
        reason = f"it has a symbolic form only {error}"
    refuse(name, reason)


def apply_to_sparse(function: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> object:
    """`Sparse.__array_function__`. NumPy knows no sparse matrices, so can only ask about them."""
    if function in _ON_DTYPES or function in (np.ndim, np.shape, np.size):
        return apply_function(function, arguments, options)
    refuse(f"{function.__module__}.{function.__name__}", "for a sparse one, see symgraph.sparse")


def _as_it_is(name: str, function: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> object:
    if function.__name__.endswith("split"):
        places = arguments[1] if len(arguments) > 1 else options.get("indices_or_sections")
        if not isinstance(places, list | tuple | np.ndarray):
            refuse(name, "it has a symbolic form only for a list of places")
    return function._implementation(*arguments, **options)


def _of_its_dtype(argument: Any) -> Any:
    return np.zeros(1, argument.dtype) if isinstance(argument, Variable) and hasattr(argument, "dtype") else argument


def _has_only_scalars(argument: object) -> bool:
    if isinstance(argument, list | tuple):
        return all(map(_has_only_scalars, argument))
    return not isinstance(argument, Tensor) or argument.ndim == 0
