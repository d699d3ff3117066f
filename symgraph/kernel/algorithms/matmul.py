"""Batched matrix products: the device's library where it has one, else a register-tiled kernel."""

from __future__ import annotations

from typing import Any

from symgraph import dim
from symgraph.kernel.expr import Expr, const, fma, index, minimum
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View

TILE = 4


def matmul(
    ctx: Lowering, x: View, y: View, alpha: View | None = None, into: View | None = None, add: bool = True
) -> View:
    """alpha * x @ y for arrays of (batch, rows, columns), whose sizes have been checked.

    If `into` is given the product is added to it, or without `add` stored in it.
    """
    add = add and into is not None
    batch, m, n, k = map(ctx.facts.find, (*x.shape[:2], y.shape[2], x.shape[2]))
    library = "gemm" in ctx.target.library and x.dtype[0] == "f"
    if into is None and alpha is None and (m == n == 1 or k == 1 or (1 in (m, n) and not library)):
        return ctx.reduce((batch, m, n, k), [3], "add", lambda b, i, j, p: x[b, i, p] * y[b, p, j])
    kept = [axis for axis, size in enumerate((batch, m, n)) if size != 1]
    out = into or ctx.empty([(batch, m, n)[axis] for axis in kept], x.dtype).shuffle(
        [kept.index(axis) if axis in kept else "x" for axis in range(3)]
    )
    with ctx.aside() as tiled:
        _tiled(ctx, x, y, alpha, out, add)
    if library:
        ctx.call("gemm", [x, y, alpha], [out], tiled, add=add)
    else:
        ctx.steps += tiled
    return out


def _tiled(ctx: Lowering, x: View, y: View, alpha: View | None, out: View, add: bool) -> None:
    """Each point keeps a tile of sums in registers. On a CPU, the vector's lanes are the tile's columns."""
    batch, m, n = out.shape
    height, width = 1 if m == 1 else TILE, 1 if ctx.target.vectorises or n == 1 else TILE
    across = dim.ceil_div(n, width)
    with ctx.kernel((batch, dim.ceil_div(m, height), across)) as k:
        b, i, j = k.index
        rows, columns = [i * height + r for r in range(height)], [j + across * c for c in range(width)]
        # A tile that overhangs the edge computes the last row or column again, and does not store it.
        safe_rows, safe_columns = _clamped(rows, m), _clamped(columns, n)
        sums = [[k.local(const(0, x.dtype)) for _ in columns] for _ in rows]
        with k.loop(0, x.shape[2]) as p:
            right = [y[b, p, column] for column in safe_columns]
            for row, line in zip(safe_rows, sums, strict=True):
                left = x[b, row, p]
                for value, total in zip(right, line, strict=True):
                    total.set(fma(left, value, total.get()) if left.is_float else left * value + total.get())
        for row, line in zip(rows, sums, strict=True):
            for c, (column, total) in enumerate(zip(columns, line, strict=True)):
                with k.when((row < index(m)) & (column < index(n)) if c else row < index(m)):
                    value = total.get() if alpha is None else total.get() * alpha[()]
                    k.store(out, (b, row, column), value + k.read(out, (b, row, column)) if add else value)


def _clamped(positions: list[Expr], size: Any) -> list[Expr]:
    return [positions[0], *(minimum(position, index(size - 1)) for position in positions[1:])]
