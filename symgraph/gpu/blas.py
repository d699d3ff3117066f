"""Products of concrete device arrays, with the API of `pygpu.blas`."""

from __future__ import annotations

from symgraph.gpu.gpuarray import GpuArray

__all__ = ["dot", "gemm", "gemv", "ger"]


def _result(product: GpuArray, beta: float, into: GpuArray | None, overwrite: bool) -> GpuArray:
    if into is None:
        if beta:
            raise ValueError("A beta other than 0 needs an array to add to.")
        return product
    if into.shape != product.shape:
        raise ValueError(f"Cannot add a product of shape {product.shape} to an array of shape {into.shape}.")
    total = into * beta + product if beta else product
    if not overwrite:
        return total
    into[...] = total
    return into


def dot(X: GpuArray, Y: GpuArray, Z: GpuArray | None = None, overwrite_z: bool = False) -> GpuArray:
    """The inner product of two vectors."""
    return _result(X.dot(Y), 0, Z, overwrite_z)


def gemv(
    alpha: float,
    A: GpuArray,
    X: GpuArray,
    beta: float = 0.0,
    Y: GpuArray | None = None,
    trans_a: bool = False,
    overwrite_y: bool = False,
) -> GpuArray:
    """alpha A X + beta Y, for vectors X and Y."""
    return gemm(alpha, A, X, beta, Y, trans_a=trans_a, overwrite_c=overwrite_y)


def gemm(
    alpha: float,
    A: GpuArray,
    B: GpuArray,
    beta: float = 0.0,
    C: GpuArray | None = None,
    trans_a: bool = False,
    trans_b: bool = False,
    overwrite_c: bool = False,
) -> GpuArray:
    """alpha A B + beta C."""
    left = A.T if trans_a else A
    right = B.T if trans_b else B
    product = left.dot(right)
    if alpha != 1:
        product = product * alpha
    return _result(product, beta, C, overwrite_c)


def ger(alpha: float, X: GpuArray, Y: GpuArray, A: GpuArray | None = None, overwrite_a: bool = False) -> GpuArray:
    """A plus alpha times the outer product of X and Y."""
    beta = 0 if A is None else 1
    column = (X * alpha)[:, None]
    return _result(column * Y, beta, A, overwrite_a)
