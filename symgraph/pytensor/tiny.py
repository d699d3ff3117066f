"""Cholesky factors and triangular solves for one matrix of a few rows, as straight-line code.

A filter's step has several, and the calls to a library would cost far more than their arithmetic.
"""

from __future__ import annotations

import math

from symgraph.kernel.expr import Expr, call, const, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.linalg.solve import Cholesky, Solve
from symgraph.ops.tensor_op import Node

MOST_ROWS = 3


def _few_rows(a: View) -> int:
    """0 unless it is one matrix, which is known to be tiny."""
    rows = a.shape[-1]
    return rows if a.ndim == 2 and isinstance(rows, int) and rows <= MOST_ROWS else 0


class TinyCholesky(Cholesky):
    """The lower factor, or NaN."""

    def __init__(self) -> None:
        super().__init__(lower=True, on_error="nan")

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        rows = _few_rows(x)
        if not rows:
            return super().lower_to(ctx, node, x)
        root: dict[tuple[int, int], Expr] = {}
        for i in range(rows):
            for j in range(i + 1):
                rest = x[i, j]
                for m in range(j):
                    rest = rest - root[i, m] * root[j, m]
                root[i, j] = call("sqrt", rest) if i == j else rest / root[j, j]
        exists = root[rows - 1, rows - 1] > 0  # any failure spreads to the last element
        out = ctx.empty(x.shape, x.dtype)
        with ctx.kernel(()) as k:
            for i in range(rows):
                for j in range(rows):
                    k.store(out, (i, j), where(exists, root.get((i, j), const(0, x.dtype)), math.nan))
        return out


class TinySolve(Solve):
    """`TinySolve(lower)(a, b)` reads one triangle of `a`, and gives NaN if that is singular."""

    def __init__(self, lower: bool) -> None:
        super().__init__("lower_triangular" if lower else "upper_triangular", on_error="nan")

    def lower_to(self, ctx: Lowering, node: Node, a: View, b: View, symmetric: bool = False) -> View:
        rows = _few_rows(a)
        if not rows or b.ndim > 2:
            return super().lower_to(ctx, node, a, b, symmetric)
        out = ctx.empty(b.shape, b.dtype)
        with ctx.kernel(b.shape[1:]) as k:
            found: dict[int, Expr] = {}
            is_singular = a[0, 0].eq(0)
            for i in range(rows) if self.lower_triangle else reversed(range(rows)):
                rest = b[i, *k.index]
                for j, known in found.items():
                    rest = rest - a[i, j] * known
                found[i] = rest / a[i, i]
                is_singular = is_singular | a[i, i].eq(0)
            for i, value in found.items():
                k.store(out, (i, *k.index), where(is_singular, math.nan, value))
        return out
