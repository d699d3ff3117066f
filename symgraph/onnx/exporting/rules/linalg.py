"""Products, and the linear algebra that a loop over rows gives. Nothing is raised for a singular matrix."""

from __future__ import annotations

from typing import NamedTuple

import symgraph.tensor as T
from symgraph.graph.op import Op
from symgraph.onnx.exporting.nodes import Call, rule, standard, typed, worked
from symgraph.onnx.pieces import like
from symgraph.ops.linalg.solve import Cholesky, Det, MatrixInverse, SLogDet, Solve
from symgraph.ops.methods import Tensor
from symgraph.ops.scan.folds import reduce


@rule(T.Dot, T.BatchedDot)
def dot(c: Call[Op], x: Tensor, y: Tensor) -> Tensor:
    return standard("MatMul", worked(x), worked(y), gives=typed(worked(x).dtype, c.out.broadcastable))


@rule(T.Gemm)
def gemm(c: Call[Op], z: Tensor, alpha: Tensor, x: Tensor, y: Tensor, beta: Tensor) -> Tensor:
    return beta * z + alpha * T.dot(x, y)


def _loose(x: Tensor) -> Tensor:
    return T.unbroadcast(worked(x), *range(x.ndim))


class Eliminated(NamedTuple):
    """What Gauss-Jordan elimination leaves of a stack of matrices with columns beside them."""

    columns: Tensor
    pivots: Tensor  # whose product is the determinant


def _eliminate(c: Call[Op], joined: Tensor) -> Eliminated:
    size = c.size(joined, -2)
    rows = T.arange(size)

    def step(k: Tensor, m: Tensor, pivots: Tensor) -> list[Tensor]:
        best = T.argmax(T.switch(rows < k, like(-1, m), abs(m[..., k])), -1, keepdims=True)
        chosen = T.take_along_axis(m, T.shape_padright(best), -2)
        m = T.switch(T.shape_padright(T.eq(rows, best)), m[..., k, None, :], m)
        pivot = chosen[..., k]
        scaled = chosen / T.shape_padright(pivot)
        cleared = m - T.switch(T.eq(m[..., k, None], 0), like(0, m), m[..., k, None] * scaled)
        signed = T.switch(T.eq(best, k), pivot, -pivot)
        m = T.switch(T.shape_padright(T.eq(rows, k)), scaled, cleared)
        return [m, T.switch(T.eq(rows, k), signed, pivots)]

    start = _loose(joined)
    (done, pivots), _ = reduce(step, rows, [start, _loose(T.zeros(c.sizes(joined)[:-1], start.dtype))])
    return Eliminated(done[..., size:], pivots)


def _solved(c: Call[Op], a: Tensor, b: Tensor) -> Tensor:
    stack = T.zeros_like(a.sum((-2, -1), keepdims=True) + b.sum((-2, -1), keepdims=True))  # which both broadcast to
    return _eliminate(c, T.concatenate([_loose(a + stack), _loose(b + stack)], -1)).columns


@rule(Solve)
def solve(c: Call[Solve], a: Tensor, b: Tensor) -> Tensor:
    match c.op.A_structure:
        case "lower_triangular":
            a = T.tril(a)
        case "upper_triangular":
            a = T.triu(a)
    a = like(a.mT if c.op.trans else a, c.out)
    if b.ndim == 1:
        return _solved(c, a, like(T.shape_padright(b), c.out))[..., 0]
    return _solved(c, a, like(b, c.out))


@rule(MatrixInverse)
def inverse(c: Call[Op], a: Tensor) -> Tensor:
    return _solved(c, like(a, c.out), T.eye(c.size(a, -1), dtype=c.out.dtype))


@rule(Det)
def det(c: Call[Op], a: Tensor) -> Tensor:
    return T.prod(_eliminate(c, like(a, c.out)).pivots, -1)


@rule(SLogDet)
def log_det(c: Call[Op], a: Tensor) -> list[Tensor]:
    pivots = _eliminate(c, like(a, c.out)).pivots
    return [T.prod(T.sgn(pivots), -1), T.log(abs(pivots)).sum(-1)]


@rule(Cholesky)
def cholesky(c: Call[Cholesky], a: Tensor) -> Tensor:
    lower = _loose(like(a if c.op.lower else a.mT, c.out))
    rows = T.arange(c.size(a, -1))

    def step(k: Tensor, factor: Tensor) -> Tensor:
        rest = lower[..., k] - (factor * factor[..., k, None, :]).sum(-1)
        column = T.switch(rows < k, like(0, rest), rest / T.sqrt(rest[..., k, None]))
        return T.switch(T.eq(rows, k), T.shape_padright(column), factor)

    factor: Tensor = reduce(step, rows, T.zeros_like(lower))[0]
    return factor if c.op.lower else factor.mT
