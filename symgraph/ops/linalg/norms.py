"""Norms, and what else follows from singular values, with the arguments of `numpy.linalg`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from symgraph.ops.dot import matmul
from symgraph.ops.elemwise import normalize_axis
from symgraph.ops.linalg.solve import MatrixInverse, mirrored
from symgraph.ops.linalg.spectral import pinv, svdvals
from symgraph.ops.linalg.stacks import inexact, matrices
from symgraph.ops.math import abs_, cast, eq, isnan, maximum, sqr, switch
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.shape import Shape_i, shape_padright
from symgraph.ops.type import upcast

Order: TypeAlias = float | str | None
Axes: TypeAlias = int | Sequence[int] | None


class LstsqResult(NamedTuple):
    """What `lstsq` gives."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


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
        result = svdvals(x).sum(-1)
    elif ord is not None and not isinstance(ord, str) and abs(ord) in (1, 2, math.inf):
        values = svdvals(x) if abs(ord) == 2 else abs_(x).sum(-2 if abs(ord) == 1 else -1)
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
        values = svdvals(x)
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
    values = svdvals(mirrored(A, lower=True) if hermitian else A)
    if tol is not None:
        return _count_above(values, shape_padright(tol))
    relative = _default_rtol(A, values.dtype) if rtol is None else rtol
    return _count_above(values, _largest(values) * shape_padright(relative))


def lstsq(a: TensorLike, b: TensorLike, rcond: float | None = None) -> LstsqResult:
    """The shortest x that brings a x nearest to b, the squared distance for each column, and the rank and values of a.

    Singular values up to `rcond` times the largest count as zero. For one matrix the distances are empty unless it is
    tall and of full rank, as in NumPy. For a stack they are always there.
    """
    a = inexact(matrices("lstsq", a))
    b = inexact(b)
    if not b.ndim:
        raise np.linalg.LinAlgError("lstsq: expected a vector or matrices as b, but its rank is 0.")
    a = cast(a, upcast(a.dtype, b.dtype))
    values = svdvals(a)
    if rcond is not None and rcond < 0:
        rcond = float(np.finfo(values.dtype).eps)
    columns = shape_padright(b) if b.ndim == 1 else b
    x = matmul(pinv(a, rcond), columns)
    residuals = sqr(abs_(columns - matmul(a, x))).sum(-2)
    rank = matrix_rank(a, rtol=rcond)
    if x.ndim == 2:
        height, width = a.shape[0], a.shape[1]
        residuals = residuals[: switch(eq(rank, width) & (height > width), residuals.shape[0], 0)]
    return LstsqResult(x.dimshuffle(range(x.ndim - 1)) if b.ndim == 1 else x, residuals, rank, values)
