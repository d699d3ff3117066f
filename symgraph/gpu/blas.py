"""Products of concrete device arrays, with the API of `pygpu.blas`."""

from __future__ import annotations

from typing import Any

from symgraph.gpu.gpuarray import GpuArray

__all__ = ["dot", "gemm", "gemv", "ger"]


def _result(product: GpuArray, beta: float, into: GpuArray | None, overwrite: bool) -> GpuArray:
    if into is None:
        if beta:
            raise ValueError("A beta other than 0 needs an array to add to.")
        return product
    if into.shape != product.shape:
        raise ValueError(f"Cannot add a product of shape {product.shape} to an array of shape {into.shape}.")
    total: Any = into * beta + product if beta else product  # type: ignore[operator]
    if overwrite:
        into[...] = total
    return into if overwrite else total


def dot(X: Any, Y: Any, Z: Any = None, overwrite_z: bool = False) -> GpuArray:
    """The inner product of two vectors."""
    return _result(X.dot(Y), 0, Z, overwrite_z)


def gemv(
    alpha: float, A: Any, X: Any, beta: float = 0.0, Y: Any = None, trans_a: bool = False, overwrite_y: bool = False
) -> GpuArray:
    """alpha A X + beta Y, for vectors X and Y."""
    return gemm(alpha, A, X, beta, Y, trans_a, False, overwrite_y)


def gemm(
    alpha: float,
    A: Any,
    B: Any,
    beta: float = 0.0,
    C: Any = None,
    trans_a: bool = False,
    trans_b: bool = False,
    overwrite_c: bool = False,
) -> GpuArray:
    """alpha A B + beta C."""
    product = (A.T if trans_a else A).dot(B.T if trans_b else B)
    return _result(product if alpha == 1 else product * alpha, beta, C, overwrite_c)


def ger(alpha: float, X: Any, Y: Any, A: Any = None, overwrite_a: bool = False) -> GpuArray:
    """A plus alpha times the outer product of X and Y."""
    return _result((X * alpha)[:, None] * Y, A is not None, A, overwrite_a)
