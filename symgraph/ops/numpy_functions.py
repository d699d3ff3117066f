"""What NumPy's functions do with a variable: build the graph that has their value, or raise TypeError.

`np.f` is the `f` of `symgraph.tensor`, and `np.linalg.f` that of `symgraph.tensor.linalg`, unless it is in the table
here. Optional arguments are passed on by NumPy's names for them, so their order does not matter. One that our function
lacks is refused, unless it changes nothing.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from symgraph.graph.basic import Variable
from symgraph.ops import arrange, arrays, indexing, math, positions, sort, special
from symgraph.ops.arrays import axes, elementwise, stacking
from symgraph.ops.arrays.arguments import as_array, as_value, floating, operands
from symgraph.ops.arrays.padding import pad
from symgraph.ops.einsum import einsum
from symgraph.ops.elemwise import normalize_axes
from symgraph.ops.linalg import decompose, spectral
from symgraph.ops.methods import Axes, DTypeLike, Tensor, TensorLike, undecided
from symgraph.ops.numpy_ufuncs import counterpart, refuse, unboxed

Builder: TypeAlias = Callable[..., object]


def _counted(items: Any) -> Any:
    """An argument whose items NumPy would count."""
    return arrays.unstack(items) if isinstance(items, Tensor) and items.ndim == 1 else items


def _clip(
    a: TensorLike,
    a_min: TensorLike | None = None,
    a_max: TensorLike | None = None,
    min: TensorLike | None = None,
    max: TensorLike | None = None,
) -> Tensor:
    return elementwise.bounded(a, min if a_min is None else a_min, max if a_max is None else a_max)


def _where(condition: TensorLike, x: TensorLike | None = None, y: TensorLike | None = None) -> object:
    if x is None and y is None:
        return indexing.nonzero(condition)
    if x is None or y is None:
        raise ValueError("where: give both x and y, or neither.")
    return math.switch(condition, *operands(as_value(x), as_value(y)))


def _running(function: Callable[..., Tensor], a: Tensor, axis: int | None = None, dtype: DTypeLike = None) -> Tensor:
    x, axis = indexing.with_axis(as_array(a, 1), axis)
    return function(x, axis=axis, dtype=dtype)


def _filled_like(value: int, a: Tensor, dtype: DTypeLike = None, shape: TensorLike | None = None) -> Tensor:
    return arrays.full_like(a, value, dtype, shape=shape)


def _size(a: Tensor, axis: Axes = None) -> Tensor:
    return a.size if axis is None else math.mul(np.int64(1), *[a.shape[k] for k in normalize_axes(axis, a.ndim)])


def _triangle(function: Callable[..., Tensor], m: Tensor, k: int = 0) -> Tensor:
    """A vector stands for the square matrix that has it in each row."""
    return function(arrays.broadcast_to(m, [m.shape[0]] * 2) if m.ndim == 1 else m, k)


def _bincount(x: TensorLike, weights: TensorLike | None = None, minlength: int = 0) -> Tensor:
    return positions.bincount(x, None if weights is None else math.cast(weights, "float64"), minlength)


def _einsum(subscripts: str, *operands: TensorLike, optimize: object = False) -> Tensor:
    if not isinstance(subscripts, str):
        refuse("numpy.einsum", "its subscripts must be a string")
    return einsum(subscripts, *operands)


def _pad(array: Tensor, pad_width: TensorLike, mode: str = "constant", **options: Any) -> Tensor:
    if callable(mode):
        refuse("numpy.pad", "its mode must be a name")
    return pad(array, pad_width, mode, **options)


def _ravel_multi_index(
    multi_index: Tensor | Sequence[TensorLike], dims: TensorLike, mode: str = "raise", order: str = "C"
) -> Tensor:
    coordinates = arrays.unstack(multi_index) if isinstance(multi_index, Tensor) else multi_index
    return positions.ravel_multi_index(coordinates, as_array(dims, 1), mode, order)


def _eigh(a: TensorLike, UPLO: str = "L") -> spectral.EighResult:
    """One matrix keeps NumPy's own signs."""
    a = floating(a)
    return spectral.EighResult(*decompose.eigh(a, UPLO.upper())) if a.ndim == 2 else spectral.eigh(a, UPLO)


def _svd(
    a: TensorLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> spectral.SVDResult | Tensor:
    """One matrix keeps NumPy's own signs."""
    a = floating(a)
    if a.ndim == 2 and compute_uv and not hermitian:
        return spectral.SVDResult(*decompose.SVD(full_matrices).results(a))
    return spectral.svd(a, full_matrices, compute_uv, hermitian)


# The functions that have another meaning in symgraph.tensor, or other arguments, or are not there.
_OWN: dict[Builder, Builder] = {
    np.all: Tensor.all,
    np.any: Tensor.any,
    np.angle: lambda z, deg=False: math.rad2deg(math.angle(z)) if deg else math.angle(z),
    np.argpartition: lambda a, kth, axis=-1: sort.argsort(a, axis),
    np.argsort: lambda a, axis=-1, kind=None, stable=None: sort.argsort(as_array(a, 1), axis, kind),
    np.bincount: _bincount,
    np.clip: _clip,
    np.compress: positions.compress,
    np.concatenate: arrays.concat,
    np.copy: lambda a: a.copy(),
    np.cumprod: partial(_running, arrays.cumulative_prod),
    np.cumsum: partial(_running, arrays.cumulative_sum),
    np.einsum: _einsum,
    np.i0: lambda x: special.i0(floating(x)),
    np.ndim: lambda a: a.ndim,
    np.ones_like: partial(_filled_like, 1),
    np.pad: _pad,
    np.partition: lambda a, kth, axis=-1: sort.sort(a, axis),
    np.ravel_multi_index: _ravel_multi_index,
    np.reshape: lambda a, shape, order="C": axes.reshaped(a, shape, order),
    np.resize: lambda a, new_shape: arrays.resize(a, _counted(new_shape)),
    np.roll: lambda a, shift, axis=None: arrange.roll(a, _counted(shift), axis),
    np.round: arrays.around,
    np.size: _size,
    np.split: stacking.split,
    np.stack: stacking.stacked,
    np.tile: lambda A, reps: arrange.tile(A, _counted(reps)),
    np.tril: partial(_triangle, arrange.tril),
    np.triu: partial(_triangle, arrange.triu),
    np.unravel_index: lambda indices, shape, order="C": positions.unravel_index(indices, _counted(shape), order),
    np.where: _where,
    np.zeros_like: partial(_filled_like, 0),
    np.linalg.eigh: _eigh,
    np.linalg.svd: _svd,
}

# What these give is often meant for an `if`, which a variable would always pass.
_TESTS = {np.allclose, np.array_equal, np.isclose, np.iscomplex, np.isin, np.isneginf, np.isposinf, np.isreal}

# NumPy's own code for these only reads attributes and transposes.
_AS_THEY_ARE = {np.may_share_memory, np.rollaxis, np.shares_memory}

# These ask only about the dtype, so are given an array in the variable's place.
_ON_DTYPES = {np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj, np.result_type}

# These are about memory, which a graph does not show.
_NO_EFFECT = {"copy", "overwrite_input", "subok"}


def apply_function(function: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> object:
    """`Tensor.__array_function__`."""
    name = f"{function.__module__}.{function.__name__}"
    if function in _ON_DTYPES:
        return function(*map(_of_its_dtype, arguments), **{key: _of_its_dtype(x) for key, x in options.items()})
    if function in _AS_THEY_ARE:
        return function._implementation(*arguments, **options)
    if function is np.fill_diagonal:
        refuse(name, "it changes its argument, where symgraph.tensor.fill_diagonal gives a new one")
    build = _OWN.get(function) or counterpart(function.__module__, function.__name__)
    signature = inspect.signature(build)
    required, optional = _by_name(function, [*map(unboxed, arguments)], options, signature.parameters)
    try:
        signature.bind(*required, **optional)
    except TypeError as error:
        refuse(name, f"not with these arguments ({error})")
    if optional.get("out") is not None:
        refuse(name, "not with out")
    result = build(*required, **optional)
    return undecided(result) if function in _TESTS and isinstance(result, Tensor) else result


def _by_name(
    function: Builder, arguments: list[object], options: Mapping[str, object], taken: Mapping[str, object]
) -> tuple[list[object], dict[str, object]]:
    """The required arguments of a call to NumPy, and by name the optional ones that matter or are `taken`."""
    try:
        bound = inspect.signature(function).bind(*arguments, **options)
    except ValueError:  # older versions do not describe their compiled functions
        return arguments, {name: value for name, value in options.items() if name != "out" or value is not None}
    required: list[object] = []
    optional: dict[str, object] = {}
    for name, value in bound.arguments.items():
        parameter = bound.signature.parameters[name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            required += value
        elif parameter.kind is parameter.VAR_KEYWORD:
            optional |= value
        elif parameter.default is parameter.empty or parameter.kind is parameter.POSITIONAL_ONLY:
            required.append(value)
        elif not _is_default(name, value, parameter.default) and (name in taken or not _is_idle(name, value)):
            optional[name] = value
    return required, optional


def _is_default(name: str, value: object, default: object) -> bool:
    if name == "where":
        return value is True
    return value is default or (isinstance(value, str) and isinstance(default, str) and value == default)


def _is_idle(name: str, value: object) -> bool:
    return name in _NO_EFFECT or (name == "order" and value in ("C", "F", "A", "K"))


def apply_to_sparse(function: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> object:
    """`Sparse.__array_function__`. NumPy knows no sparse matrices, so can only ask about them."""
    if function in _ON_DTYPES or function in (np.ndim, np.shape, np.size):
        return apply_function(function, arguments, options)
    refuse(f"{function.__module__}.{function.__name__}", "for a sparse one, see symgraph.sparse")


def _of_its_dtype(argument: Any) -> Any:
    return np.zeros(1, argument.dtype) if isinstance(argument, Variable) and hasattr(argument, "dtype") else argument
