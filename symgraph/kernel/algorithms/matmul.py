"""Batched matrix products: the device's library where it has one, else a register-tiled kernel."""

from __future__ import annotations

from dataclasses import dataclass

from symgraph import dim
from symgraph.dim import Dim
from symgraph.dtype import DType
from symgraph.kernel.expr import Expr, const, fma, index, minimum
from symgraph.kernel.formulas import typical
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.plan import Launch, Region
from symgraph.kernel.planned import Planning, launch_of, operand_regions
from symgraph.kernel.routines import Gemm
from symgraph.kernel.view import View

TILE = 4


def matmul(
    ctx: Lowering,
    x: View,
    y: View,
    alpha: View | None = None,
    into: View | None = None,
    add: bool = True,
    any_alpha: bool = False,
) -> View:
    """alpha * x @ y for arrays of (batch, rows, columns), whose sizes have been checked.

    If `into` is given the product is added to it, or without `add` stored in it. `any_alpha` is as for `Gemm`.
    """
    batch, m, k = map(ctx.facts.find, x.shape)
    n = ctx.facts.find(y.shape[2])
    inner_or_outer = m == n == 1 or k == 1
    plain_gemv = 1 in (m, n) and not ctx.target.supports(Gemm, x.dtype)
    if into is None and alpha is None and (inner_or_outer or plain_gemv):
        return ctx.reduce((batch, m, n, k), [3], "add", lambda b, i, j, p: x[b, i, p] * y[b, p, j])
    out = into or squeezed_empty(ctx, (batch, m, n), x.dtype)
    product = Gemm(x, y, alpha, out, add=add and into is not None, any_alpha=any_alpha, tf32=ctx.target.tf32)
    if ctx.target.supports(Gemm, out.dtype):
        ctx.invoke(product)
    else:
        tiled(ctx, product)
    return out


def squeezed_empty(ctx: Lowering, shape: tuple[Dim, ...], dtype: DType) -> View:
    """A new array whose buffer has no axes of size 1, as that of a vector or a matrix would not."""
    kept = [axis for axis, size in enumerate(shape) if size != 1]
    squeezed = ctx.empty([shape[axis] for axis in kept], dtype)
    return squeezed.shuffle([kept.index(axis) if axis in kept else "x" for axis in range(len(shape))])


def tiled(ctx: Lowering, product: Gemm[View], is_row: bool = False, is_column: bool = False) -> None:
    """Each point keeps a tile of sums in registers. Where there are vectors, their lanes are the tile's columns.

    Any operand may hold halves, but the sums do not. The flags ask for a tile of one row or one column.
    """
    x, y, out = product.x, product.y, product.out
    dtype = out.dtype.compute
    batch, m, n = out.shape
    height = 1 if is_row or m == 1 else TILE
    width = 1 if ctx.target.vectorises or is_column or n == 1 else TILE
    across = dim.ceil_div(n, width)
    with ctx.kernel((batch, dim.ceil_div(m, height), across)) as k:
        b, i, j = k.index
        top, left_edge = i * height, j
        if not ctx.target.vectorises:
            # Each position that is linear in the index becomes an operand with its own strides, and a tile of those
            # would spill a GPU's registers. A clamp changes no value here, but lets the whole tile share one.
            top, left_edge = minimum(top, index(m - 1)), minimum(left_edge, index(n - 1))
        rows = [top + r for r in range(height)]
        columns = [left_edge + across * c for c in range(width)]
        # A tile that overhangs the edge computes the last row or column again, and does not store it.
        safe_rows = _clamped(rows, m)
        safe_columns = _clamped(columns, n)
        sums = [[k.local(const(0, dtype)) for _ in columns] for _ in rows]
        with k.loop(0, x.shape[2]) as p:
            right = [y[b, p, column].cast(dtype) for column in safe_columns]
            for row, line in zip(safe_rows, sums, strict=True):
                left = x[b, row, p].cast(dtype)
                for value, total in zip(right, line, strict=True):
                    total.set(_multiply_add(left, value, total.get()))

        for row, line in zip(rows, sums, strict=True):
            for column, total in zip(columns, line, strict=True):
                inside = row < index(m)
                if column is not columns[0]:
                    inside &= column < index(n)
                with k.when(inside):
                    value = total.get()
                    if product.alpha is not None:
                        value *= product.alpha[()]
                    if product.add:
                        value += k.read(out, (b, row, column)).cast(dtype)
                    k.store(out, (b, row, column), value.cast(out.dtype))


@dataclass(frozen=True)
class _Tiled:
    """`tiled`, as `launch_of` takes it."""

    is_row: bool
    is_column: bool
    add: bool

    def __call__(self, ctx: Lowering, x: View, y: View, out: View, alpha: View | None = None) -> None:
        tiled(ctx, Gemm(x, y, alpha, out, add=self.add), self.is_row, self.is_column)


def _arguments(product: Gemm[Region]) -> tuple[_Tiled, list[Region]]:
    _, m, n = map(typical, product.out.shape)
    alpha = [] if product.alpha is None else [product.alpha]
    return _Tiled(m == 1, n == 1, product.add), [product.x, product.y, product.out, *alpha]


def tiled_launch(planning: Planning, product: Gemm[Region]) -> Launch:
    """What runs a product that no library takes. Few need it, so it is described only when a plan does."""
    describe, regions = _arguments(product)
    return launch_of(describe, planning, *regions)


def tiled_operands(planning: Planning, product: Gemm[Region]) -> list[str | None]:
    """For each operand of that launch, its name in the product; None for an index."""
    describe, regions = _arguments(product)
    return [None if k is None else ("x", "y", "out", "alpha")[k] for k in operand_regions(describe, planning, *regions)]


def _multiply_add(a: Expr, b: Expr, c: Expr) -> Expr:
    return fma(a, b, c) if a.dtype.is_continuous else a * b + c


def _clamped(positions: list[Expr], size: Dim) -> list[Expr]:
    """The first position is known to be inside."""
    return [positions[0], *(minimum(position, index(size - 1)) for position in positions[1:])]
