"""The decompositions of `numpy.linalg`, with its arguments and named results, for one matrix or a stack."""

from __future__ import annotations

from typing import NamedTuple

from symgraph.ops.indexing import take_along_axis
from symgraph.ops.linalg import decompose
from symgraph.ops.linalg.decompose import SVD, Eigh, Eigvalsh, as_row
from symgraph.ops.linalg.least_squares import MatrixPinv
from symgraph.ops.linalg.stacks import transposed
from symgraph.ops.math import abs_, conj, switch
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.sort import argsort


class EighResult(NamedTuple):
    """What `eigh` returns."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class SVDResult(NamedTuple):
    """What `svd` returns."""

    U: Tensor
    S: Tensor
    Vh: Tensor


class QRResult(NamedTuple):
    """What `qr` returns."""

    Q: Tensor
    R: Tensor


def _triangle(function: str, UPLO: str) -> str:
    if UPLO not in ("L", "U", "l", "u"):
        raise ValueError(f"{function}: UPLO must be 'L' or 'U', not {UPLO!r}.")
    return UPLO.upper()


def eigh(a: TensorLike, UPLO: str = "L") -> EighResult:
    """The rising eigenvalues of a symmetric matrix, and its eigenvectors as columns. Only the triangle `UPLO` is read.

    The first of the largest elements of each vector is positive.
    """
    return EighResult(*Eigh(_triangle("eigh", UPLO), fixed_signs=True).results(a))


def eigvalsh(a: TensorLike, UPLO: str = "L") -> Tensor:
    """The rising eigenvalues of a symmetric matrix. Only the triangle `UPLO` is read."""
    return Eigvalsh(lower=_triangle("eigvalsh", UPLO) == "L")(a)


def svd(
    a: TensorLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> SVDResult | Tensor:
    """The factors of a = U diag(S) Vh, with falling S, or without `compute_uv` only S.

    Of each pair of vectors, the longer has the first of its largest elements positive: for a square matrix, the one in
    U. With `hermitian`, only the lower triangle is read.
    """
    if hermitian:
        return _svd_by_eigh(a, compute_uv)
    if not compute_uv:
        return svdvals(a)
    return SVDResult(*SVD(full_matrices, fixed_signs=True).results(a))


def _svd_by_eigh(a: TensorLike, compute_uv: bool) -> SVDResult | Tensor:
    values, vectors = eigh(a)
    order = argsort(-abs_(values))
    values = take_along_axis(values, order)
    if not compute_uv:
        return abs_(values)
    u = take_along_axis(vectors, as_row(order))
    v = switch(as_row(values) < 0, -u, u)
    return SVDResult(u, abs_(values), transposed(conj(v) if v.type.element.is_complex else v))


def svdvals(x: TensorLike) -> Tensor:
    """The falling singular values."""
    return SVD(compute_uv=False)(x)


def qr(a: TensorLike, mode: str = "reduced") -> QRResult | Tensor | tuple[Tensor, Tensor]:
    """The factors of a = Q R, with NumPy's signs. The `mode` is "reduced", "complete", "r" for only R, or "raw"."""
    results = decompose.qr(a, mode)
    if not isinstance(results, list):
        return results
    first, second = results
    return (first, second) if mode == "raw" else QRResult(first, second)


def pinv(
    a: TensorLike, rcond: TensorLike | None = None, hermitian: bool = False, *, rtol: TensorLike | None = None
) -> Tensor:
    """The pseudo-inverse. Singular values up to `rtol`, or `rcond`, times the largest count as zero.

    Either may differ from matrix to matrix. The default is the longer side times the dtype's epsilon.
    """
    if rcond is not None and rtol is not None:
        raise ValueError("pinv: rcond and rtol are two names for one thing, so give only one.")
    return MatrixPinv(hermitian)(a, rcond if rtol is None else rtol)
