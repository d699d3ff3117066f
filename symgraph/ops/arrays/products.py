"""Products of vectors and of matrices."""

from __future__ import annotations

from symgraph.ops import math
from symgraph.ops.arrays.arguments import as_array, need_rank, sizes
from symgraph.ops.arrays.axes import expand_dims, moveaxis
from symgraph.ops.diagonal import trace
from symgraph.ops.dot import dot, matmul, tensordot
from symgraph.ops.linalg import standard
from symgraph.ops.linalg.standard import vecdot
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.shape import flatten, reshape

__all__ = ["cross", "inner", "kron", "matvec", "trace", "vdot", "vecdot", "vecmat"]


def inner(a: TensorLike, b: TensorLike, /) -> Tensor:
    """The sum of products over the last axis of both."""
    a = as_array(a)
    b = as_array(b)
    return tensordot(a, b, ([-1], [-1])) if a.ndim and b.ndim else a * b


def vdot(a: TensorLike, b: TensorLike, /) -> Tensor:
    """The dot product of the flattened arrays, of which the first is conjugated."""
    return dot(math.conj(flatten(as_array(a))), flatten(as_array(b)))


def matvec(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Each matrix of a stack times each vector of another."""
    need_rank("matvec", as_array(x1), 2)
    return matmul(x1, expand_dims(x2, -1))[..., 0]


def vecmat(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Each vector of a stack, conjugated, times each matrix of another."""
    need_rank("vecmat", as_array(x2), 2)
    return matmul(expand_dims(math.conj(x1), -2), x2)[..., 0, :]


def kron(a: TensorLike, b: TensorLike) -> Tensor:
    """The Kronecker product: a copy of `b` scaled by each element of `a`."""
    ndim = max(as_array(a).ndim, as_array(b).ndim)
    left = as_array(a, ndim)
    right = as_array(b, ndim)
    product = expand_dims(left, range(1, 2 * ndim, 2)) * expand_dims(right, range(0, 2 * ndim, 2))
    return reshape(product, [m * n for m, n in zip(sizes(left), sizes(right), strict=True)])


def cross(
    a: TensorLike, b: TensorLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    """The cross products of vectors of 3 elements. `axis` stands for the axes of both inputs and of the result."""
    if axis is not None:
        axisa = axisb = axisc = axis
    return moveaxis(standard.cross(moveaxis(a, axisa, -1), moveaxis(b, axisb, -1)), -1, axisc)
