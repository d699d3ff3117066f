"""Products of stacks of matrices with any number of batch axes, which are read where they lie."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, TypeVar

from symgraph.kernel.algorithms.unfolding import contract
from symgraph.kernel.algorithms.unwidening import factors_in_halves
from symgraph.kernel.contraction import Axis, Matrices
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.plan import Command, Region
from symgraph.kernel.planned import Planned, Planning
from symgraph.kernel.routines import Call
from symgraph.kernel.view import View

A = TypeVar("A")


def stacked_product(ctx: Lowering, x: View, y: View, out: View | None = None) -> View:
    """x @ y, for arrays of one rank whose sizes have been checked. A batch axis of size 1 is repeated."""
    batch = [b if a == 1 else a for a, b in zip(x.shape[:-2], y.shape[:-2], strict=True)]
    if out is not None:
        batch = list(out.shape[:-2])
    x = x.broadcast((*batch, *x.shape[-2:]))
    y = y.broadcast((*batch, *y.shape[-2:]))
    m, k, n = x.shape[-2], x.shape[-1], y.shape[-1]
    if out is None and ctx.facts.find(k) == 1:  # it may fuse with its readers
        return ctx.map((*batch, m, n), lambda *i: x[*i[:-1], 0] * y[*i[:-2], 0, i[-1]])
    out = out or ctx.empty((*batch, m, n), x.dtype)
    ctx.steps.append(Call(StackedGemm(*factors_in_halves(ctx, x, y), out), ctx.node))
    return out


@dataclass(eq=False, repr=False)
class StackedGemm(Planned[A]):
    """out = x @ y. The dtypes may be those of a `TensorGemm`."""

    name = "stacked_gemm"
    reads: ClassVar = {"x": 0, "y": 0}
    writes: ClassVar = {"out": 0}
    rounds_result = True

    x: A
    y: A
    out: A

    def commands(self: StackedGemm[Region], planning: Planning) -> list[Command]:
        x, y, out = self.x.strides, self.y.strides, self.out.strides
        *extents, m, n = self.out.shape
        batch = []
        rows = []
        for axis in map(Axis, extents, x, y, out):
            if axis.y == 0:  # one matrix serves them all
                rows.append(axis)
            else:
                batch.append(axis)
        rows.append(Axis(m, x=x[-2], out=out[-2]))
        columns = [Axis(n, y=y[-1], out=out[-1])]
        depth = [Axis(self.x.shape[-1], x=x[-1], y=y[-2])]
        return contract(planning, Matrices(self.x, self.y, self.out, batch, rows, columns, depth))
