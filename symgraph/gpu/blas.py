"""Products of concrete device arrays, with the API of `pygpu.blas`."""

from __future__ import annotations

import numpy as np

from symgraph.gpu.gpuarray import GpuArray

__all__ = ["dot", "gemm", "gemv", "ger"]


def _scaled(array: GpuArray, factor: float) -> GpuArray:
    """The dtype of a NumPy scalar must not widen the array's."""
    number: float = np.asarray(factor).item()
    return array * number


def accumulate(alpha: float, product: GpuArray, beta: float, into: GpuArray | None, overwrite: bool) -> GpuArray:
    """alpha product + beta into, where `product` is a new array."""
    if alpha != 1:
        product = _scaled(product, alpha)
    if into is None:
        if beta:
            raise ValueError("A beta other than 0 needs an array to add to.")
        return product
    if into.shape != product.shape:
        raise ValueError(f"Cannot add a product of shape {product.shape} to an array of shape {into.shape}.")
    total = _scaled(into, beta) + product if beta else product
    if not overwrite:
        return total
    into[...] = total
    return into


def dot(X: GpuArray, Y: GpuArray, Z: GpuArray | None = None, overwrite_z: bool = False) -> GpuArray:
    """The inner product of two vectors."""
    return accumulate(1, X.dot(Y), 0, Z, overwrite_z)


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
    return accumulate(alpha, left.dot(right), beta, C, overwrite_c)


def ger(alpha: float, X: GpuArray, Y: GpuArray, A: GpuArray | None = None, overwrite_a: bool = False) -> GpuArray:
    """A plus alpha times the outer product of X and Y."""
    beta = 0 if A is None else 1
    column = _scaled(X, alpha)[:, None]
    return accumulate(1, column * Y, beta, A, overwrite_a)
