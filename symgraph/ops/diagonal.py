"""Taking a diagonal, and making an array from one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph import dim
from symgraph.graph.basic import Apply
from symgraph.graph.op import Op
from symgraph.kernel.expr import Affine, along, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.alloc import zeros_like
from symgraph.ops.elemwise import as_int, normalize_axis, output
from symgraph.ops.indexing import inc_subtensor
from symgraph.ops.type import as_tensor_variable


class Diagonal(Op):
    """`axis1` (rows) and `axis2` (columns) are positions in the full array; the diagonal is the other's last axis."""

    __props__: tuple[str, ...] = ("offset", "axis1", "axis2")

    def __init__(self, offset: int = 0, axis1: int = 0, axis2: int = 1, view: bool = False) -> None:
        self.offset, self.axis1, self.axis2 = (as_int(n, "An offset or axis") for n in (offset, axis1, axis2))
        self.row, self.column = max(-self.offset, 0), max(self.offset, 0)  # where the diagonal starts

    def axes(self, rank: int) -> tuple[int, int]:
        if rank < 2:
            raise ValueError(f"{self}: a diagonal needs two axes, but the full array would have {rank}.")
        rows, columns = normalize_axis(self.axis1, rank), normalize_axis(self.axis2, rank)
        if rows == columns:
            raise ValueError(f"{self}: axis1 and axis2 are the same axis.")
        return rows, columns

    def spread(self, others: Sequence[Any], row: Any, column: Any) -> list[Any]:
        """Something for each axis of the full array."""
        (rows, columns), rest = self.axes(len(others) + 2), iter(others)
        return [row if k == rows else column if k == columns else next(rest) for k in range(len(others) + 2)]

    def others(self, items: Sequence[Any]) -> list[Any]:
        return [item for k, item in enumerate(items) if k not in self.axes(len(items))]


class ExtractDiag(Diagonal):
    """`numpy.diagonal`."""

    def make_node(self, x: Any) -> Apply:
        x = as_tensor_variable(x)
        self.axes(x.ndim)
        return Apply(self, [x], [output(x.dtype, [*self.others(x.broadcastable), False])])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = np.diagonal(inputs[0], self.offset, self.axis1, self.axis2).copy()

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        [x], [g] = inputs, output_grads
        length, rest = g.shape[-1], [slice(None)] * (x.ndim - 2)
        square = self.spread(rest, slice(self.row, self.row + length), slice(self.column, self.column + length))
        return [inc_subtensor(zeros_like(x, g.dtype)[tuple(square)], AllocDiag(0, self.axis1, self.axis2)(g))]

    def lower_to(self, ctx: Lowering, node: Apply, x: View) -> View:
        (rows, columns), last = self.axes(x.ndim), x.ndim - 2
        length = dim.maximum(dim.minimum(x.shape[rows] - self.row, x.shape[columns] - self.column), 0)
        steps = (Affine(start).plus(along(last)) for start in (self.row, self.column))
        return x.reindex([*self.others(x.shape), length], self.spread([along(k) for k in range(last)], *steps))


class AllocDiag(Diagonal):
    """Zeros, with the input's last axis along a diagonal."""

    def make_node(self, x: Any) -> Apply:
        x = as_tensor_variable(x)
        self.axes(x.ndim + 1)
        return Apply(self, [x], [output(x.dtype, self.spread(x.broadcastable[:-1], False, False))])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        [x], steps = inputs, np.arange(inputs[0].shape[-1])
        out = output_storage[0][0] = np.zeros(self.infer_shape(node, [x.shape])[0], x.dtype)
        np.moveaxis(out, self.axes(out.ndim), (-2, -1))[..., steps + self.row, steps + self.column] = x

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        side = shapes[0][-1] + abs(self.offset)
        return [self.spread(shapes[0][:-1], side, side)]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return [ExtractDiag(self.offset, self.axis1, self.axis2)(output_grads[0])]

    def lower_to(self, ctx: Lowering, node: Apply, x: View) -> View:
        rows, columns = self.axes(x.ndim + 1)

        def element(*i: Any) -> Any:
            on = (i[columns] - i[rows]).eq(self.offset)
            return where(on, x.load([*self.others(i), i[rows] - self.row], mask=on), 0)

        return ctx.map(self.infer_shape(node, [x.shape])[0], element)


def alloc_diag(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """Zeros with one more axis than `x`, such that `diagonal` with the same arguments gives `x` back."""
    return AllocDiag(offset, axis1, axis2)(x)


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """A diagonal of `a`, as its last axis."""
    return ExtractDiag(offset, axis1, axis2)(a)


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """The sum along a diagonal."""
    return diagonal(a, offset, axis1, axis2).sum(-1)


def diag(v: Any, k: int = 0) -> Any:
    """The matrix with the vector `v` on diagonal `k`, or diagonal `k` of the matrix `v`."""
    v = as_tensor_variable(v)
    return alloc_diag(v, k) if v.ndim == 1 else diagonal(v, k)
