"""Scatter values that a GPU cannot write in one atomic step."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symgraph.dtype import INT64
from symgraph.kernel.expr import Expr, index
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import Position, View


def set_whole(ctx: Lowering, target: View, position: Callable[[Sequence[Expr]], Position], values: View) -> None:
    """Set `target` at `position(i)` to `values[i]`. Points that pick one element first elect the one that writes it.

    Otherwise it might get the real part of one value and the imaginary part of another.
    """

    def number(point: Sequence[Expr]) -> Expr:
        flat = index(0)
        for size, at in zip(values.shape, point, strict=True):
            flat = flat * size + at
        return flat

    elected = ctx.empty(target.shape, INT64)
    with ctx.kernel(values.shape) as k:
        k.scatter(elected, position(k.index), number(k.index), add=False)
    with ctx.kernel(values.shape) as k:
        at = position(k.index)
        k.scatter(target, at, values[k.index], mask=elected[at].eq(number(k.index)), add=False)
