"""Products over many axes on any device. Where none is built in, the operands are unfolded into plain matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

from symgraph.dtype import DType
from symgraph.kernel.algorithms.matmul import tiled_launch
from symgraph.kernel.algorithms.tensor_cores import TensorGemm
from symgraph.kernel.body import Body, BodyBuilder
from symgraph.kernel.contraction import Axis, Contraction, Matrices, joined, length
from symgraph.kernel.formulas import typical
from symgraph.kernel.plan import Command, Invocation, Launch, Region, blas_layout, copy, fill
from symgraph.kernel.planned import Planning, Span, pieces
from symgraph.kernel.routines import Gemm
from symgraph.kernel.view import dense_strides

MOST_ELEMENTS = 2**24  # in an unfolded matrix
SMALL = 4096  # multiplications. Smaller matrices take less time to copy than to look up in tables.

_GROUPS = ("rows", "columns", "depth")


def contract(planning: Planning, product: Matrices) -> list[Command]:
    """The commands of a product that has no alpha. Only a device that has `Contraction` can add it to anything.

    The dtypes may be those of a `TensorGemm`.
    """
    product = product.simplified()
    out = _region(product.out, "out", product.batch, product.rows, product.columns)
    if 0 in out.shape:
        return []
    if length(product.depth) == 0:
        return [fill(out, 0, planning.nodes)]
    if length(product.batch) > 1 and 1 in (length(product.rows), length(product.columns)) and not product.add:
        return [_reduction(planning, product)]
    sizes = [typical(length(axes)) for axes in (product.rows, product.columns, product.depth)]
    if planning.target.supports(Contraction, out.dtype) and (math.prod(sizes) >= SMALL or product.add):
        routine = Contraction(product.x, product.y, product.out, product=product)
        return [Invocation(routine, list, planning.nodes)]
    return _Unfolding(planning).commands(product)


@cache
def _reduction_body(factors: DType, result: DType) -> Body:
    k = BodyBuilder()
    x, y = (k.operand(factors)[0].cast(factors.compute) for _ in range(2))
    k.reduce(k.operand(result), "add", x * y)
    return k.body()


def _reduction(planning: Planning, product: Matrices) -> Launch:
    """Matrices times vectors use each element once, so gain nothing from tiles."""
    groups = product.batch, product.rows, product.columns, product.depth
    x, y, out = (_region(getattr(product, name), name, *groups) for name in ("x", "y", "out"))
    return Launch(_reduction_body(x.dtype, out.dtype), out.shape, [x.at, y.at, out.at], [], planning.nodes)


def _region(first: Region, operand: str, *groups: Sequence[Axis]) -> Region:
    axes = [axis for group in groups for axis in group]
    return first.seen_as([axis.extent for axis in axes], [getattr(axis, operand) for axis in axes])


def _piece(product: Matrices, group: str, spans: Sequence[Span]) -> Matrices:
    """The product over a part of one group of axes."""
    axes = getattr(product, group)
    x, y, out = product.x, product.y, product.out
    for axis, (start, _) in zip(axes, spans, strict=True):
        x = x.moved(start * axis.x)
        y = y.moved(start * axis.y)
        out = out.moved(start * axis.out)
    shorter = [axis._replace(extent=span.length) for axis, span in zip(axes, spans, strict=True)]
    add = group == "depth" and any(span.start for span in spans)
    rows, columns, depth = [shorter if name == group else getattr(product, name) for name in _GROUPS]
    return Matrices(x, y, out, product.batch, rows, columns, depth, add=add)


class _Unfolding:
    """Takes the longest group of axes a piece at a time, so that scratch memory is bounded."""

    def __init__(self, planning: Planning) -> None:
        self.planning = planning
        self.rooms: dict[str, Region] = {}  # by operand. The first piece is the largest, so the others fit.
        self.adds_parts = False  # to the result, which must then not be rounded to halves on the way

    def commands(self, product: Matrices) -> list[Command]:
        lengths = {group: typical(length(getattr(product, group))) for group in _GROUPS}
        _, second, longest = sorted(lengths, key=lengths.__getitem__)
        extents = [axis.extent for axis in getattr(product, longest)]
        cuts = list(pieces(extents, MOST_ELEMENTS // (lengths[second] * typical(length(product.batch)))))
        self.adds_parts = longest == "depth" and len(cuts) > 1
        commands: list[Command] = []
        for spans in cuts:
            commands += self._multiply(_piece(product, longest, spans))
        return commands

    def _multiply(self, product: Matrices) -> list[Command]:
        planning = self.planning
        commands: list[Command] = []
        factors = []
        for name, first, down, across in [
            ("x", product.x, product.rows, product.depth),
            ("y", product.y, product.depth, product.columns),
        ]:
            matrices, copied = self._as_matrices(name, first, product.batch, down, across)
            factors.append(matrices)
            if copied is not None:
                commands.append(copy(copied, _like(copied, matrices), planning.nodes))
        out, copied = self._as_matrices("out", product.out, product.batch, product.rows, product.columns)
        gemm = Gemm(factors[0], factors[1], None, out, add=product.add, tf32=planning.target.tf32)
        if gemm.x.dtype.is_half:
            commands += TensorGemm(gemm.x, gemm.y, None, out, add=product.add).commands(planning)
        elif planning.target.supports(Gemm, out.dtype):
            commands.append(Invocation(gemm, lambda: [tiled_launch(planning, gemm)], planning.nodes))
        else:
            commands.append(tiled_launch(planning, gemm))
        if copied is not None:
            commands.append(copy(_like(copied, out), copied, planning.nodes))
        return commands

    def _as_matrices(self, name: str, first: Region, *groups: Sequence[Axis]) -> tuple[Region, Region | None]:
        """An operand as (batch, rows, columns). If that is scratch memory, also the operand with all its axes."""
        own = [joined([Axis(axis.extent, x=getattr(axis, name)) for axis in axes]) for axes in groups]
        whole = _region(first, "x", *own)
        layout = blas_layout(whole) if len(whole.shape) == len(groups) else None
        dtype = first.dtype.compute if name == "out" and self.adds_parts else first.dtype
        if layout is not None and dtype is first.dtype and not (name == "out" and layout.turned):
            return whole, None
        shape = [length(axes) for axes in groups]
        if name not in self.rooms:
            self.rooms[name] = self.planning.room(shape, dtype)
        return self.rooms[name].seen_as(shape, dense_strides(shape)), whole


def _like(model: Region, dense: Region) -> Region:
    return dense.seen_as(model.shape, dense_strides(model.shape))
