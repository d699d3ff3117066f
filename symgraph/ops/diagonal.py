"""Taking a diagonal, and making an array from one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from symgraph import dim
from symgraph.dim import Dims, Require, Shapes
from symgraph.graph.batch import Batch
from symgraph.kernel.expr import Affine, Expr, along, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.alloc import zeros_like
from symgraph.ops.elemwise import as_int, normalize_axis
from symgraph.ops.indexing import inc_subtensor
from symgraph.ops.methods import DTypeLike, Integer, Tensor, TensorLike, Tensors
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage, TensorOp
from symgraph.ops.type import as_tensor_variable

Item = TypeVar("Item")


class Diagonal(TensorOp):
    """`axis1` (rows) and `axis2` (columns) are positions in the full array; the diagonal is the other's last axis."""

    __props__: tuple[str, ...] = ("offset", "axis1", "axis2")
    takes_halves = True

    def __init__(self, offset: Integer = 0, axis1: Integer = 0, axis2: Integer = 1, view: bool = False) -> None:
        self.offset = as_int(offset, "An offset or axis")
        self.axis1 = as_int(axis1, "An offset or axis")
        self.axis2 = as_int(axis2, "An offset or axis")
        # Where the diagonal starts.
        self.row = max(-self.offset, 0)
        self.column = max(self.offset, 0)

    def axes(self, rank: int) -> tuple[int, int]:
        """The axes of rows and of columns, in a full array of this rank."""
        if rank < 2:
            raise ValueError(f"{self}: a diagonal needs two axes, but the full array would have {rank}.")
        rows = normalize_axis(self.axis1, rank)
        columns = normalize_axis(self.axis2, rank)
        if rows == columns:
            raise ValueError(f"{self}: axis1 and axis2 are the same axis.")
        return rows, columns

    def spread(self, others: Sequence[Item], row: Item, column: Item) -> list[Item]:
        """An item for each axis of the full array."""
        rank = len(others) + 2
        rows, columns = self.axes(rank)
        own = {rows: row, columns: column}
        rest = iter(others)
        return [own[axis] if axis in own else next(rest) for axis in range(rank)]

    def others(self, items: Sequence[Item]) -> list[Item]:
        """Of an item for each axis of the full array, all but those of the rows and the columns."""
        own = self.axes(len(items))
        return [item for axis, item in enumerate(items) if axis not in own]

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        rows, columns = self.axes(max(node.inputs[0].ndim, node.out.ndim))
        return [type(self)(self.offset, rows + 1, columns + 1)(*batch.inputs)]


class ExtractDiag(Diagonal):
    """`numpy.diagonal`."""

    def make_node(self, x: TensorLike) -> Node:
        x = as_tensor_variable(x)
        return self.apply_to([x], x.dtype, broadcastable={x.ndim - 2: False})

    def shapes(self, require: Require, x: Dims) -> Shapes:
        rows, columns = self.axes(len(x))
        length = dim.minimum(x[rows] - self.row, x[columns] - self.column)
        return [[*self.others(x), dim.maximum(length, 0)]]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = np.diagonal(inputs[0], self.offset, self.axis1, self.axis2).copy()

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        [x] = inputs
        [g] = output_grads
        length = g.shape[-1]
        rows = slice(self.row, self.row + length)
        columns = slice(self.column, self.column + length)
        square = self.spread([slice(None)] * (x.ndim - 2), rows, columns)
        return [inc_subtensor(zeros_like(x, g.dtype)[tuple(square)], AllocDiag(0, self.axis1, self.axis2)(g))]

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        last = x.ndim - 2
        row = Affine(self.row).plus(along(last))
        column = Affine(self.column).plus(along(last))
        return x.reindex(ctx.shapes[0], self.spread([along(axis) for axis in range(last)], row, column))


class AllocDiag(Diagonal):
    """Zeros, with the input's last axis along a diagonal."""

    def make_node(self, x: TensorLike) -> Node:
        x = as_tensor_variable(x)
        return self.apply_to([x], x.dtype, broadcastable=dict.fromkeys(self.axes(x.ndim + 1), False))

    def shapes(self, require: Require, x: Dims) -> Shapes:
        side = x[-1] + abs(self.offset)
        return [self.spread(x[:-1], side, side)]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        [x] = inputs
        [shape] = self.shapes_of(node, inputs)
        out = np.zeros(dim.ints(shape), x.dtype)
        steps = np.arange(x.shape[-1])
        np.moveaxis(out, self.axes(out.ndim), (-2, -1))[..., steps + self.row, steps + self.column] = x
        output_storage[0][0] = out

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return [ExtractDiag(self.offset, self.axis1, self.axis2)(output_grads[0])]

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        rows, columns = self.axes(x.ndim + 1)

        def element(*i: Expr) -> Expr:
            on = (i[columns] - i[rows]).eq(self.offset)
            at = i[rows] - self.row
            is_there = (at >= 0) & (at < x.shape[-1]) if self.offset else None  # the same for a whole row
            return where(on, x.load([*self.others(i), at], is_there), 0)

        return ctx.map(ctx.shapes[0], element)


def alloc_diag(x: TensorLike, offset: Integer = 0, axis1: Integer = 0, axis2: Integer = 1) -> Tensor:
    """Zeros with one more axis than `x`, such that `diagonal` with the same arguments gives `x` back."""
    return AllocDiag(offset, axis1, axis2)(x)


def diagonal(a: TensorLike, offset: Integer = 0, axis1: Integer = 0, axis2: Integer = 1) -> Tensor:
    """A diagonal of `a`, as its last axis."""
    return ExtractDiag(offset, axis1, axis2)(a)


def trace(
    a: TensorLike, offset: Integer = 0, axis1: Integer = 0, axis2: Integer = 1, dtype: DTypeLike = None
) -> Tensor:
    """The sum along a diagonal."""
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype)


def diag(v: TensorLike, k: Integer = 0) -> Tensor:
    """The matrix with the vector `v` on diagonal `k`, or diagonal `k` of the matrix `v`."""
    v = as_tensor_variable(v)
    return alloc_diag(v, k) if v.ndim == 1 else diagonal(v, k)
