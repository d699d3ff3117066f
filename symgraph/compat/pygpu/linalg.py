"""Triangles of matrices, and products of batches."""

from __future__ import annotations

from symgraph.compat.pygpu.elemwise import GpuElemwise, arg
from symgraph.gpu.blas import accumulate
from symgraph.gpu.gpuarray import GpuArray


def _triangle(name: str, matrix: GpuArray, inplace: bool, comparison: str) -> GpuArray:
    """Keep the elements whose row compares so with their column."""
    if matrix.ndim != 2 or not matrix.flags.forc:
        raise ValueError(f"{name} takes a contiguous matrix, not shape {matrix.shape} with strides {matrix.strides}.")
    result = matrix if inplace else matrix.copy()
    args = [arg("a", matrix.dtype, read=True, write=True), arg("width", "int64", scalar=True)]
    GpuElemwise(matrix.context, f"a = i / width {comparison} i % width ? a : 0", args)(result, matrix.shape[1])
    return result


def triu(A: GpuArray, inplace: bool = True) -> GpuArray:
    """A with zeros below its diagonal."""
    return _triangle("triu", A, inplace, "<=")


def tril(A: GpuArray, inplace: bool = True) -> GpuArray:
    """A with zeros above its diagonal."""
    return _triangle("tril", A, inplace, ">=")


def gemmBatch_3d(
    alpha: float,
    A: GpuArray,
    B: GpuArray,
    beta: float = 0.0,
    C: GpuArray | None = None,
    trans_a: bool = False,
    trans_b: bool = False,
    overwrite_c: bool = False,
) -> GpuArray:
    """alpha A[k] B[k] + beta C[k], for each k."""
    if A.ndim != 3 or B.ndim != 3:
        raise TypeError(f"gemmBatch_3d takes two batches of matrices, not shapes {A.shape} and {B.shape}.")
    if len(A) != len(B):
        raise ValueError(f"gemmBatch_3d takes batches of one length, not shapes {A.shape} and {B.shape}.")
    left = A.transpose(0, 2, 1) if trans_a else A
    right = B.transpose(0, 2, 1) if trans_b else B
    return accumulate(alpha, left @ right, beta, C, overwrite_c)
