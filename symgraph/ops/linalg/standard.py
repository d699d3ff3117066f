"""Solves and products with the arguments of `numpy.linalg` and `scipy.linalg`. Leading axes are batch axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symgraph.ops import diagonal as diagonals
from symgraph.ops import dot as products
from symgraph.ops.elemwise import normalize_axis
from symgraph.ops.join import stack
from symgraph.ops.linalg import decompose, matrix
from symgraph.ops.linalg.solve import Cholesky, Det, MatrixInverse, SLogDet, Solve, depth
from symgraph.ops.linalg.stacks import inexact, matrices, transposed
from symgraph.ops.math import cast, conj, eq, switch
from symgraph.ops.methods import DTypeLike, Tensor, TensorLike
from symgraph.ops.shape import shape_padright
from symgraph.ops.type import as_tensor_variable


class SlogdetResult(NamedTuple):
    """What `slogdet` gives."""

    sign: Tensor
    logabsdet: Tensor


class EigResult(NamedTuple):
    """What `eig` gives."""

    eigenvalues: Tensor
    eigenvectors: Tensor


def _conjugate(x: Tensor) -> Tensor:
    return conj(x) if x.type.element.is_complex else x


# Solves


def solve(a: TensorLike, b: TensorLike, *, on_error: str = "raise") -> Tensor:
    """The x of a x = b. As in NumPy 2, `b` is a vector only if its rank is 1, and otherwise holds matrices.

    For a singular matrix, `on_error` says whether to "raise" LinAlgError or to give "nan" for that one.
    """
    return Solve(on_error=on_error)(inexact(matrices("solve", a)), inexact(b))


def inv(a: TensorLike, *, on_error: str = "raise") -> Tensor:
    """The inverse of each matrix. `on_error` is as for `solve`."""
    return MatrixInverse(on_error)(matrices("inv", a))


def det(a: TensorLike) -> Tensor:
    """The determinant of each matrix."""
    return Det()(matrices("det", a))


def slogdet(a: TensorLike) -> SlogdetResult:
    """The sign of each determinant and the logarithm of its size, which do not overflow."""
    return SlogdetResult(*SLogDet().results(matrices("slogdet", a)))


def cholesky(a: TensorLike, /, *, upper: bool = False, on_error: str = "raise") -> Tensor:
    """The lower triangular L of a = L L.mT, or the `upper` U of a = U.mT U. Only that triangle of `a` is read.

    For a matrix that is not positive definite, `on_error` says whether to "raise" or to give "nan" for that one.
    """
    return Cholesky(not upper, on_error)(matrices("cholesky", a))


def solve_triangular(
    a: TensorLike,
    b: TensorLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    on_error: str = "raise",
) -> Tensor:
    """`solve` for the upper or the `lower` triangle of `a`, as in SciPy.

    `trans` is 0 or "N" for `a` itself, 1 or "T" for its transpose, and 2 or "C" for the conjugate of that.
    `overwrite_b` and `check_finite` change nothing.
    """
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"solve_triangular: trans must be 0, 1, 2, 'N', 'T' or 'C'; not {trans!r}.")
    a = inexact(matrices("solve_triangular", a))
    if unit_diagonal:
        a = switch(eq(depth(a), 0), cast(1, a.dtype), a)
    if trans in (2, "C"):
        a = _conjugate(a)
    structure = "lower_triangular" if lower else "upper_triangular"
    return Solve(structure, trans=trans not in (0, "N"), on_error=on_error)(a, inexact(b))


def cho_solve(
    c_and_lower: tuple[TensorLike, bool],
    b: TensorLike,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    on_error: str = "raise",
) -> Tensor:
    """The x of a x = b, given a pair of the Cholesky factor of `a` and whether that is the lower one, as in SciPy."""
    if not isinstance(c_and_lower, tuple | list) or len(c_and_lower) != 2:
        raise TypeError(f"cho_solve: expected a pair, such as (cholesky(a), True); got {c_and_lower!r}.")
    root, lower = c_and_lower
    root = matrices("cho_solve", root)
    b = as_tensor_variable(b)
    x = shape_padright(b) if b.ndim == 1 else b
    for trans in "NC" if lower else "CN":
        x = solve_triangular(root, x, trans, lower, on_error=on_error)
    return x.dimshuffle(range(x.ndim - 1)) if b.ndim == 1 else x


# Eigenvalues of general matrices


def eig(a: TensorLike) -> EigResult:
    """The eigenvalues of each matrix, and its eigenvectors as columns. It runs on the host.

    A dtype cannot depend on values, so both are complex. Only the eigenvalues of a real matrix have a gradient.
    """
    return EigResult(*decompose.Eig(as_complex=True).results(matrices("eig", a)))


def eigvals(a: TensorLike) -> Tensor:
    """The eigenvalues that `eig` gives."""
    return eig(a).eigenvalues


# Products


def matmul(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 @ x2`."""
    return products.matmul(x1, x2)


def tensordot(x1: TensorLike, x2: TensorLike, /, *, axes: products.SummedAxes = 2) -> Tensor:
    """The sum of products over `axes`: a number of them, or a list for each side."""
    return products.tensordot(x1, x2, axes)


def matrix_power(a: TensorLike, n: int) -> Tensor:
    """Each square matrix to a fixed whole power."""
    return matrix.matrix_power(matrices("matrix_power", a), n)


def outer(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The outer product of two vectors."""
    x1 = as_tensor_variable(x1)
    x2 = as_tensor_variable(x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"outer: expected two vectors, but the ranks are {x1.ndim} and {x2.ndim}.")
    return products.outer(x1, x2)


def _axis_last(x: TensorLike, axis: int) -> Tensor:
    x = as_tensor_variable(x)
    axis = normalize_axis(axis, x.ndim)
    return x.dimshuffle([*range(axis), *range(axis + 1, x.ndim), axis])


def vecdot(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """The dot products of the vectors along `axis`, of which those of `x1` are conjugated. Other axes broadcast."""
    x1 = _axis_last(x1, axis)
    x2 = _axis_last(x2, axis)
    if x1.broadcastable[-1] != x2.broadcastable[-1]:
        x1 = products.SameSize(x1.ndim - 1, x2.ndim - 1)(x1, x2)
    terms = _conjugate(x1) * x2
    return terms.any(-1) if terms.dtype == "bool" else terms.sum(-1, dtype=terms.dtype)


def cross(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """The cross products of the vectors along `axis`, which has length 3. Other axes broadcast."""

    def components(x: TensorLike) -> list[Tensor]:
        x = _axis_last(x, axis)
        x = products.SameSize(x.ndim - 1, 0)(x, np.zeros(3))
        return [x[..., k] for k in range(3)]

    a = components(x1)
    b = components(x2)
    parts = [a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return stack(parts, normalize_axis(axis, parts[0].ndim + 1))


def multi_dot(arrays: Sequence[TensorLike], *, out: None = None) -> Tensor:
    """The product of several matrices, of which the first and the last may be vectors.

    The order is the cheapest for the sizes in their types. Those that are not given count as large, and all alike.
    """
    factors = [as_tensor_variable(x) for x in arrays]
    if out is not None:
        raise TypeError("multi_dot: variables cannot be written to, so there is no `out`.")
    if len(factors) < 2:
        raise ValueError(f"multi_dot: expected at least two arrays, got {len(factors)}.")
    if len(factors) == 2:
        return products.dot(*factors)
    ranks = [x.ndim for x in factors]
    if set(ranks[1:-1]) != {2} or not set(ranks) <= {1, 2}:
        raise np.linalg.LinAlgError(f"multi_dot: expected matrices, or vectors at the ends, but the ranks are {ranks}.")
    return _cheapest_product(factors)


_UNKNOWN_SIZE = 1000


def _cheapest_product(factors: Sequence[Tensor]) -> Tensor:
    last = len(factors) - 1
    rows = [1 if k == 0 and x.ndim == 1 else x.type.shape[0] for k, x in enumerate(factors)]
    columns = [1 if k == last and x.ndim == 1 else x.type.shape[-1] for k, x in enumerate(factors)]
    sizes = [one or other or _UNKNOWN_SIZE for one, other in zip([*rows, None], [None, *columns], strict=True)]

    # For the factors from `start` up to `stop`, the least work, and where the last product then cuts them.
    best = {(start, start + 1): (0, start) for start in range(len(factors))}
    for length in range(2, len(factors) + 1):
        for start in range(len(factors) - length + 1):
            stop = start + length
            best[start, stop] = min(
                (best[start, cut][0] + best[cut, stop][0] + math.prod([sizes[start], sizes[cut], sizes[stop]]), cut)
                for cut in range(start + 1, stop)
            )
    spans = [(0, len(factors))]
    for start, stop in spans:
        if stop - start > 1:
            spans += [(start, best[start, stop][1]), (best[start, stop][1], stop)]
    made: dict[tuple[int, int], Tensor] = {}
    for start, stop in reversed(spans):
        _, cut = best[start, stop]
        made[start, stop] = products.dot(made[start, cut], made[cut, stop]) if stop - start > 1 else factors[start]
    return made[spans[0]]


# Parts of matrices


def matrix_transpose(x: TensorLike, /) -> Tensor:
    """Each matrix transposed."""
    return transposed(matrices("matrix_transpose", x))


def diagonal(x: TensorLike, /, *, offset: int = 0) -> Tensor:
    """A diagonal of each matrix, which lies in the last two axes."""
    x = matrices("diagonal", x)
    return diagonals.diagonal(x, offset, x.ndim - 2, x.ndim - 1)


def trace(x: TensorLike, /, *, offset: int = 0, dtype: DTypeLike = None) -> Tensor:
    """The sum along a diagonal of each matrix, which lies in the last two axes."""
    return diagonal(matrices("trace", x), offset=offset).sum(-1, dtype=dtype)
