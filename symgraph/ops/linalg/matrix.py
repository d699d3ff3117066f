"""Functions of matrices that are built from other ops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from symgraph.ops.diagonal import ExtractDiag
from symgraph.ops.dot import SameSize, dot, matmul
from symgraph.ops.elemwise import as_int, normalize_axis, pad_left
from symgraph.ops.linalg import norms
from symgraph.ops.linalg.solve import depth, matrix_inverse, solve
from symgraph.ops.math import cast, eq, mul, second
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.shape import Shape_i, flatten, patternbroadcast, reshape
from symgraph.ops.type import as_tensor_variable

extract_diag = ExtractDiag()


def _sizes(x: Tensor) -> list[Tensor]:
    return [Shape_i(axis)(x) for axis in range(x.ndim)]


def matrix_dot(*args: TensorLike) -> Tensor:
    """The product of several matrices, from left to right."""
    return reduce(dot, map(as_tensor_variable, args))


def matrix_power(M: TensorLike, n: int) -> Tensor:
    """A square matrix, or each of a stack, to a fixed whole power, by repeated squaring."""
    M = as_tensor_variable(M)
    n = as_int(n, "matrix_power: the exponent")
    if M.ndim < 2:
        raise TypeError(f"matrix_power: expected a matrix, got rank {M.ndim}.")
    if n in (0, 1):
        M = SameSize(M.ndim - 2, M.ndim - 1)(M, M)
        return M if n else second(M, cast(eq(depth(M), 0), M.dtype))
    squares = [matrix_inverse(M) if n < 0 else M]
    while len(squares) < abs(n).bit_length():
        squares.append(matmul(squares[-1], squares[-1]))
    return reduce(matmul, [square for bit, square in enumerate(squares) if abs(n) >> bit & 1])


def kron(a: TensorLike, b: TensorLike) -> Tensor:
    """`numpy.kron`: a copy of `b` for each element of `a`, scaled by it."""
    a = as_tensor_variable(a)
    b = as_tensor_variable(b)
    rank = max(a.ndim, b.ndim)
    a = pad_left(a, rank)
    b = pad_left(b, rank)
    # The axes of the two alternate, so that merging each pair gives the result.
    blocks = a.dimshuffle([k for axis in range(rank) for k in (axis, "x")])
    within = b.dimshuffle([k for axis in range(rank) for k in ("x", axis)])
    product = reshape(blocks * within, list(map(mul, _sizes(a), _sizes(b))))
    pattern = [one and other for one, other in zip(a.broadcastable, b.broadcastable, strict=True)]
    return patternbroadcast(product, pattern)


def norm(x: TensorLike, ord: float | str | None = None) -> Tensor:
    """`numpy.linalg.norm` of a vector, a matrix, or each matrix of a stack. `ord` may also be "inf" or "-inf"."""
    x = as_tensor_variable(x)
    if not x.ndim:
        raise ValueError("norm: expected a vector or a matrix, got rank 0.")
    return norms.norm(x, float(ord) if ord in ("inf", "-inf") else ord, -1 if x.ndim == 1 else (-2, -1))


def _as_matrix(x: Tensor, row_axes: int) -> Tensor:
    sizes = _sizes(x)
    groups = sizes[:row_axes], sizes[row_axes:]
    return reshape(x, [mul(*group) if group else 1 for group in groups])


def tensorinv(a: TensorLike, ind: int = 2) -> Tensor:
    """`numpy.linalg.tensorinv`: the inverse of `a` under `tensordot(..., a, ind)`."""
    a = as_tensor_variable(a)
    if not 0 < as_int(ind, "tensorinv: ind") <= a.ndim:
        raise ValueError(f"tensorinv: ind must be from 1 to the rank, {a.ndim}; not {ind}.")
    return reshape(matrix_inverse(_as_matrix(a, ind)), _sizes(a)[ind:] + _sizes(a)[:ind])


def tensorsolve(a: TensorLike, b: TensorLike, axes: Sequence[int] | None = None) -> Tensor:
    """`numpy.linalg.tensorsolve`: the x of `tensordot(a, x, x.ndim) = b`, with the `axes` of `a` first moved last."""
    a = as_tensor_variable(a)
    b = as_tensor_variable(b)
    if b.ndim > a.ndim:
        raise ValueError(f"tensorsolve: b has rank {b.ndim}, which is more than a's {a.ndim}.")
    last = [normalize_axis(axis, a.ndim) for axis in axes or ()]
    a = a.dimshuffle([axis for axis in range(a.ndim) if axis not in last] + last)
    return reshape(solve(_as_matrix(a, b.ndim), flatten(b)), _sizes(a)[b.ndim :])


@dataclass(frozen=True)
class TensorInv:
    """`TensorInv(ind)(a)` is `tensorinv(a, ind)`."""

    ind: int = 2

    def __call__(self, a: TensorLike) -> Tensor:
        return tensorinv(a, self.ind)


@dataclass(frozen=True)
class TensorSolve:
    """`TensorSolve(axes)(a, b)` is `tensorsolve(a, b, axes)`."""

    axes: Sequence[int] | None = None

    def __call__(self, a: TensorLike, b: TensorLike) -> Tensor:
        return tensorsolve(a, b, self.axes)
