"""Rules for linear algebra. A matrix that is singular, or that should be positive definite and is not, gives NaN."""

from __future__ import annotations

from collections.abc import Sequence

import pytensor.graph.basic as theirs
from pytensor.tensor.linalg import constructors, inverse, products, summary
from pytensor.tensor.linalg.decomposition import cholesky, eigen, lu, qr, svd
from pytensor.tensor.linalg.solvers import general, psd, triangular

import symgraph.tensor as T
from symgraph.ops.linalg.solve import depth, mirrored
from symgraph.ops.methods import Tensor
from symgraph.pytensor.lu import PackedLu, row_order
from symgraph.pytensor.tiny import TinyCholesky, TinySolve
from symgraph.pytensor.translation import NoRule, add_rules, rule
from symgraph.tensor import linalg

add_rules({
    cholesky.Cholesky: lambda node, a: TinyCholesky()(a) if node.op.lower else TinyCholesky()(a.T).T,
    psd.CholeskySolve: lambda node, root, b: linalg.cho_solve((root, node.op.lower), b, on_error="nan"),
    inverse.MatrixInverse: lambda node, a: linalg.inv(a, on_error="nan"),
    inverse.MatrixPinv: lambda node, a: linalg.pinv(a, hermitian=node.op.hermitian),
    summary.Det: lambda node, a: linalg.det(a),
    summary.SLogDet: lambda node, a: linalg.slogdet(a),
    products.Expm: lambda node, a: T.slinalg.expm(a),
    svd.SVD: lambda node, a: linalg.svd(a, node.op.full_matrices, node.op.compute_uv),
    eigen.Eig: lambda node, a: linalg.eig(a),
    eigen.Eigvalsh: lambda node, a, b=None: T.slinalg.eigvalsh(a, b, node.op.lower),
})  # fmt: skip


@rule(triangular.SolveTriangular)
def solve_triangular(node: theirs.Apply, a: Tensor, b: Tensor) -> Tensor:
    if node.op.unit_diagonal:
        a = T.switch(T.eq(depth(a), 0), 1, a)
    [x] = TinySolve(node.op.lower).results(a, b)
    return x


@rule(general.Solve)
def solve(node: theirs.Apply, a: Tensor, b: Tensor) -> Tensor:
    """Only the part of `a` that its structure names is read."""
    lower = node.op.lower
    match node.op.assume_a:
        case "pos":
            return linalg.cho_solve((linalg.cholesky(a, upper=not lower, on_error="nan"), lower), b, on_error="nan")
        case "her" if a.type.element.is_complex:
            raise NoRule
        case "sym" | "her":
            a = mirrored(a, lower)
        case "tridiagonal":
            a = T.switch(abs(depth(a)) <= 1, a, 0)
    return linalg.solve(a, b, on_error="nan")


@rule(eigen.Eigh)
def eigh(node: theirs.Apply, a: Tensor, b: Tensor | None = None) -> Sequence[Tensor]:
    if b is None:
        return linalg.eigh(a, "L" if node.op.lower else "U")
    if a.type.element.is_complex or b.type.element.is_complex:
        raise NoRule
    root = linalg.cholesky(mirrored(b, node.op.lower), on_error="nan")
    half = linalg.solve_triangular(root, mirrored(a, node.op.lower), lower=True, on_error="nan")
    values, vectors = linalg.eigh(linalg.solve_triangular(root, half.T, lower=True, on_error="nan"))
    return values, linalg.solve_triangular(root, vectors, "T", lower=True, on_error="nan")


@rule(qr.QR)
def orthogonalised(node: theirs.Apply, a: Tensor) -> Tensor | Sequence[Tensor]:
    if node.op.pivoting or node.op.mode == "raw":
        raise NoRule
    q, r = linalg.qr(a, "reduced" if node.op.mode == "economic" else "complete")
    return r if node.op.mode == "r" else (q, r)


@rule(lu.LUFactor)
def lu_factor(node: theirs.Apply, a: Tensor) -> Sequence[Tensor]:
    packed, pivots = PackedLu().results(a)
    return T.switch(T.eq(T.diagonal(packed), 0).any(), T.nan, packed), pivots


@rule(lu.PivotToPermutations)
def permutation(node: theirs.Apply, pivots: Tensor) -> Tensor:
    order = row_order(pivots)
    return order if node.op.inverse else T.inverse_permutation(order)


@rule(lu.LU)
def triangles(node: theirs.Apply, a: Tensor) -> Sequence[Tensor]:
    packed, pivots = PackedLu().results(a)
    rows = T.inverse_permutation(row_order(pivots))
    identity = T.identity_like(packed)
    lower = T.tril(packed, -1) + identity
    if node.op.permute_l:
        return lower[rows], T.triu(packed)
    return rows if node.op.p_indices else identity[rows], lower, T.triu(packed)


@rule(constructors.BlockDiagonal)
def block_diagonal(node: theirs.Apply, *blocks: Tensor) -> Tensor:
    widths = [block.shape[1] for block in blocks]
    bands = []
    for k, block in enumerate(blocks):
        before, after = [T.zeros([block.shape[0], sum(side)], block.dtype) for side in (widths[:k], widths[k + 1 :])]
        bands.append(T.join(1, before, block, after))
    return T.join(0, *bands)
