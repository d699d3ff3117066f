"""The derivative of the cofactors of matrices that may be singular, from their singular values."""

from __future__ import annotations

import math

from symgraph.dtype import FLOAT64, INT32
from symgraph.kernel.algorithms import factor, spectra
from symgraph.kernel.algorithms.matmul import matmul
from symgraph.kernel.algorithms.stacks import turned
from symgraph.kernel.expr import Expr, call, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View


def _products_without_two(ctx: Lowering, values: View) -> View:
    """At (i, j), the product of a matrix's values but those two; 0 on the diagonal. No partial product overflows."""
    count, n = values.shape
    zeros = ctx.map(values.shape, lambda *at: values[at].eq(0).cast(INT32))
    logarithms = ctx.map(values.shape, lambda *at: where(values[at].eq(0), 0, call("log", values[at])))
    all_zeros = ctx.reduce(values.shape, [1], "add", lambda *at: zeros[at])
    total = ctx.reduce(values.shape, [1], "add", lambda *at: logarithms[at])

    def product(m: Expr, i: Expr, j: Expr) -> Expr:
        is_zero = i.eq(j) | (all_zeros[m] > zeros[m, i] + zeros[m, j])
        return where(is_zero, 0, call("exp", total[m] - logarithms[m, i] - logarithms[m, j]))

    return ctx.map((count, n, n), product)


def cofactors_slope(ctx: Lowering, x: View, direction: View) -> View:
    """For stacks of one shape, with one batch axis. At a diagonal matrix it is made of plain products.

    As NumPy does, it works in float64 if the target has that. A matrix that is not finite gives NaN.
    """
    shape = x.shape
    dtype = FLOAT64 if FLOAT64 in ctx.target.dtypes else x.dtype
    u = ctx.empty(shape, dtype)
    v = ctx.empty(shape, dtype)
    values = ctx.empty(shape[:2], dtype)
    failed = spectra.svd(ctx, ctx.cast(x, dtype), values, (u, v), lapack_signs=False)
    within = matmul(ctx, matmul(ctx, turned(u), ctx.cast(direction, dtype)), v)
    products = _products_without_two(ctx, values)
    diagonal = ctx.reduce(shape, [2], "add", lambda m, i, j: products[m, i, j] * within[m, j, j])
    inner = ctx.map(shape, lambda m, i, j: where(i.eq(j), diagonal[m, i], -products[m, i, j] * within[m, j, i]))
    unsigned = matmul(ctx, matmul(ctx, u, inner), turned(v))
    sign, _ = factor.sign_and_logarithm(ctx, factor.lu(ctx, matmul(ctx, u, turned(v))))
    return ctx.map(shape, lambda m, i, j: where(failed[m].eq(0), sign[m] * unsigned[m, i, j], math.nan).cast(x.dtype))
