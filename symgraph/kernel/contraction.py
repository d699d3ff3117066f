"""A matrix product whose rows, columns and depth may each be several axes, at any strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar, NamedTuple, TypeVar

from symgraph.kernel.plan import Region, continues
from symgraph.kernel.routines import Gemm, Routine

A = TypeVar("A")


class Axis(NamedTuple):
    """An axis of a product, with its stride in each operand."""

    extent: int
    x: int = 0
    y: int = 0
    out: int = 0

    def swapped(self) -> Axis:
        return self._replace(x=self.y, y=self.x)


def length(axes: Sequence[Axis]) -> int:
    return math.prod([axis.extent for axis in axes])


def joined(axes: Sequence[Axis]) -> list[Axis]:
    """The same positions in the same order, along as few axes as can be. At least one remains."""
    found: list[Axis] = []
    for axis in axes:
        if axis.extent == 1:
            continue
        if found and continues(found[-1][1:], axis.extent, axis[1:]):
            axis = axis._replace(extent=found.pop().extent * axis.extent)
        found.append(axis)
    return found or [Axis(1)]


class Matrices(NamedTuple):
    """out[b, i, j] = alpha * the sum over p of x[b, i, p] * y[b, p, j], plus out itself with `add`.

    Each of b, i, j and p counts the positions along some axes, in C order. The regions give only the first elements.
    """

    x: Region
    y: Region
    out: Region
    batch: Sequence[Axis]
    rows: Sequence[Axis]
    columns: Sequence[Axis]
    depth: Sequence[Axis]
    alpha: Region | None = None
    add: bool = False

    def simplified(self) -> Matrices:
        return self._replace(
            batch=joined(self.batch), rows=joined(self.rows), columns=joined(self.columns), depth=joined(self.depth)
        )

    def transposed(self) -> Matrices:
        """The same work, as out' = y' x'."""
        groups = self.batch, self.columns, self.rows, self.depth
        batch, rows, columns, depth = [[axis.swapped() for axis in axes] for axes in groups]
        return self._replace(x=self.y, y=self.x, batch=batch, rows=rows, columns=columns, depth=depth)

    def for_x(self) -> Matrices:
        """x = out y', which given the gradient of the result gives that of x."""
        groups = self.batch, self.rows, self.depth, self.columns
        batch, rows, columns, depth = [[axis._replace(x=axis.out, out=axis.x) for axis in axes] for axes in groups]
        return Matrices(self.out, self.y, self.x, batch, rows, columns, depth)

    def with_out(self, out: Region, strides: Sequence[int]) -> Matrices:
        """The product into another array. `strides` are along the batch, the rows and the columns."""
        steps = iter(strides)
        groups = self.batch, self.rows, self.columns
        batch, rows, columns = [[axis._replace(out=next(steps)) for axis in axes] for axes in groups]
        return self._replace(out=out, batch=batch, rows=rows, columns=columns)


def transposed(gemm: Gemm[Region]) -> Gemm[Region]:
    """The same work, as out' = y' x'."""
    return replace(gemm, x=gemm.y.transposed(), y=gemm.x.transposed(), out=gemm.out.transposed(), y_is_steady=False)


def matrices_of(gemm: Gemm[Region]) -> Matrices:
    batch, m, n = gemm.out.shape
    x, y, out = gemm.x.at.strides, gemm.y.at.strides, gemm.out.at.strides
    return Matrices(
        gemm.x,
        gemm.y,
        gemm.out,
        batch=[Axis(batch, x[0], y[0], out[0])],
        rows=[Axis(m, x=x[1], out=out[1])],
        columns=[Axis(n, y=y[2], out=out[2])],
        depth=[Axis(gemm.x.shape[2], x=x[2], y=y[1])],
        alpha=gemm.alpha,
        add=gemm.add,
    )


@dataclass(eq=False, repr=False)
class Contraction(Routine[A]):
    """`product`, which has no empty axis and no alpha. It is made only in plans. One of x and y may hold halves."""

    name = "contraction"
    reads: ClassVar = {"x": 0, "y": 0}
    writes: ClassVar = {"out": 0}

    x: A
    y: A
    out: A
    _: KW_ONLY
    product: Matrices
