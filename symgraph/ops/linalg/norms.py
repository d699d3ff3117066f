"""Norms, and what else follows from singular values, with the arguments of `numpy.linalg`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from symgraph.ops.elemwise import normalize_axis
from symgraph.ops.linalg.decompose import SVD
from symgraph.ops.linalg.solve import MatrixInverse, mirrored
from symgraph.ops.linalg.stacks import inexact, matrices
from symgraph.ops.math import abs_, cast, isnan, maximum, switch
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.shape import Shape_i, shape_padright

Order: TypeAlias = float | str | None
Axes: TypeAlias = int | Sequence[int] | None

singular_values = SVD(compute_uv=False)


def _axes(name: str, axis: Axes, rank: int) -> list[int]:
    """In the order given, which tells a matrix's rows from its columns."""
    if axis is None:
        return list(range(rank))
    axes = [normalize_axis(each, rank) for each in (axis if isinstance(axis, Sequence) else [axis])]
    if len(set(axes)) < len(axes):
        raise ValueError(f"{name}: an axis is repeated in {axis}.")
    return axes


def vector_norm(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """The norm of the elements along one or several axes, or of them all. Where all are 0, so is the gradient."""
    x = inexact(x)
    if isinstance(ord, str):
        raise ValueError(f"norm: there is no norm of order {ord!r} for vectors.")
    return x.norm(2 if ord is None else ord, _axes("vector_norm", axis, x.ndim), keepdims)


def matrix_norm(x: TensorLike, /, *, keepdims: bool = False, ord: Order = "fro") -> Tensor:
    """The norm of each matrix. `ord` is "fro", "nuc", or 1, 2 or inf with either sign."""
    x = inexact(matrices("matrix_norm", x))
    if ord in (None, "fro", "f"):
        result = x.norm(2, (-2, -1))
    elif ord == "nuc":
        result = singular_values(x).sum(-1)
    elif ord is not None and not isinstance(ord, str) and abs(ord) in (1, 2, math.inf):
        values = singular_values(x) if abs(ord) == 2 else abs_(x).sum(-2 if abs(ord) == 1 else -1)
        result = values.max(-1) if ord > 0 else values.min(-1)
    else:
        raise ValueError(f"norm: there is no norm of order {ord!r} for matrices.")
    return shape_padright(result, 2) if keepdims else result


def norm(x: TensorLike, ord: Order = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """A `vector_norm` along one `axis`, or a `matrix_norm` along a pair. With no `ord` either, that of all elements."""
    x = inexact(x)
    axes = _axes("norm", axis, x.ndim)
    if ord is None and (axis is None or len(axes) in (1, 2)):
        return x.norm(2, axes, keepdims)
    if len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)  # type: ignore[arg-type]
    if len(axes) != 2:
        raise ValueError(f"norm: expected the axes of a vector or a matrix, but there are {len(axes)}.")
    others = [k for k in range(x.ndim) if k not in axes]
    result = matrix_norm(x.dimshuffle([*others, *axes]), ord=ord)
    return result.dimshuffle([others.index(k) if k in others else "x" for k in range(x.ndim)]) if keepdims else result


def cond(x: TensorLike, p: Order = None) -> Tensor:
    """The condition number of each matrix in the norm `p`, by default 2. That of a singular matrix is inf."""
    x = inexact(matrices("cond", x))
    if p in (None, 2, -2):
        values = singular_values(x)
        largest = values[..., 0]
        smallest = values[..., -1]
        ratio = smallest / largest if p == -2 else largest / smallest
    else:
        inverse = MatrixInverse("nan")(x)
        ratio = matrix_norm(x, ord=p) * matrix_norm(inverse, ord=p)
    return switch(isnan(ratio) & ~isnan(x).any((-2, -1)), cast(math.inf, ratio.dtype), ratio)


def _default_rtol(a: Tensor, dtype: str) -> Tensor:
    longer = maximum(Shape_i(a.ndim - 2)(a), Shape_i(a.ndim - 1)(a))
    return cast(longer, dtype) * np.finfo(dtype).eps


def _count_above(values: Tensor, tolerance: Tensor) -> Tensor:
    return (values > tolerance).sum(-1, dtype="int64")


def _largest(values: Tensor) -> Tensor:
    """The first of some singular values, or 0 if there are none. Its axis is kept."""
    return values[..., :1].sum(-1, keepdims=True)


def matrix_rank(
    A: TensorLike, tol: TensorLike | None = None, hermitian: bool = False, *, rtol: TensorLike | None = None
) -> Tensor:
    """How many singular values of each matrix exceed `tol`, or `rtol` times the largest.

    By default `rtol` is the dtype's epsilon times the longer side. If `hermitian`, only the lower triangle is read.
    """
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank: give tol or rtol, not both.")
    A = inexact(A)
    if A.ndim < 2:
        return cast((abs_(A) > 0).any(), "int64")
    values = singular_values(mirrored(A, lower=True) if hermitian else A)
    if tol is not None:
        return _count_above(values, shape_padright(tol))
    relative = _default_rtol(A, values.dtype) if rtol is None else rtol
    return _count_above(values, _largest(values) * shape_padright(relative))
