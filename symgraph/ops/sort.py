"""Sorting and searching. Sorts are stable, and put NaN last."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from symgraph import dim
from symgraph.dim import Dims, Require, Shapes
from symgraph.dtype import INT32, INT64
from symgraph.graph.batch import Batch
from symgraph.kernel.algorithms import sorting
from symgraph.kernel.algorithms.sorting import precedes
from symgraph.kernel.expr import Affine, Expr, along
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.target import Target
from symgraph.kernel.view import View
from symgraph.ops.alloc import zeros_like
from symgraph.ops.autodiff.markers import grad_undefined
from symgraph.ops.axis import as_axis, axis_flags, axis_in_stack, is_axis, is_symbolic, length_along, with_length
from symgraph.ops.elemwise import normalize_axis
from symgraph.ops.indexing import all_positions, cut, inc_subtensor, take_along_axis, with_axis
from symgraph.ops.math import cast, eq, switch
from symgraph.ops.methods import Integer, Tensor, TensorLike, Tensors
from symgraph.ops.shape import Assert, as_size
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage, TensorOp
from symgraph.ops.type import as_tensor_variable, integer_dtypes, upcast


def _swap_with_last(flags: Dims) -> list[Affine]:
    """The position of a view in which the flagged axis and the last have changed places."""
    last = len(flags) - 1
    position = []
    along_flagged = Affine()
    for axis, flag in enumerate(flags):
        position.append(along(last).times(flag).plus(along(axis).times(1 - flag)))
        along_flagged = along_flagged.plus(along(axis).times(flag))
    return [*position[:last], along_flagged]


def _taken(ctx: Lowering, x: View, positions: View) -> View:
    return ctx.map(x.shape, lambda *i: x[[*i[:-1], positions[i]]])


def _complex_order(ctx: Lowering, x: View) -> View:
    """NumPy orders by which parts are NaN, then by the real part, then by the imaginary. Stable sorts go backwards."""

    def nans(z: Expr) -> Expr:
        return z.real.ne(z.real).cast(INT32) * 2 + z.imag.ne(z.imag).cast(INT32)

    def refined(order: View, key: Callable[[Expr], Expr]) -> View:
        keys = ctx.map(x.shape, lambda *i: key(x[[*i[:-1], order[i]]]))
        return _taken(ctx, order, sorting.argsort(ctx, keys))

    by_imaginary = sorting.argsort(ctx, ctx.map(x.shape, lambda *i: x[i].imag))
    return refined(refined(by_imaginary, lambda z: z.real), nans)


class Ordering(TensorOp):
    """An op that compares the elements of its first input. Complex numbers have no keys, so are left to NumPy."""

    def lowers(self, node: Node, device: Target) -> bool:
        return not node.inputs[0].type.element.is_complex and super().lowers(node, device)


class Sorting(TensorOp):
    """Takes a tensor and an axis, which may be symbolic. Every `kind` is served by the same stable sort."""

    __props__ = ()
    dtype: str | None = None  # of the positions, if the op gives those in place of the elements

    def __init__(self, kind: str = "quicksort", order: Sequence[str] | None = None) -> None:
        if kind not in ("quicksort", "mergesort", "heapsort", "stable") or order:
            raise ValueError(f"{self}: there is no sort of kind {kind!r} and order {order!r}.")

    def make_node(self, x: TensorLike, axis: Integer | None = -1) -> Node:
        if axis is None:
            x, axis = with_axis(x, axis)
        x = as_tensor_variable(x)
        if isinstance(axis, Tensor) and axis.type.element.is_float:  # Theano's sorts take one
            whole = cast(axis, "int64")
            axis = Assert("sort: the axis is not a whole number.", ValueError)(whole, eq(whole, axis))
        return self.apply_to([x, as_axis(axis, x.ndim)], self.dtype or x.dtype)

    def shapes(self, require: Require, x: Dims, _: Dims) -> Shapes:
        axis_flags(require, 1, len(x))
        return [x]

    def size_inputs(self, node: Node) -> Sequence[int]:
        return (1,)

    def connection_pattern(self, node: Node) -> list[list[bool]]:
        return [[True], [False]]

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        x, axis = batch.inputs
        return [self(x, axis_in_stack(axis, x.ndim - 1))]

    def lower_to(self, ctx: Lowering, node: Node, x: View, _: None) -> View:
        flags = axis_flags(ctx.rule, 1, x.ndim)
        swap = _swap_with_last(flags)
        leading = with_length(flags, x.shape, x.shape[-1])[:-1]
        keys = x.reindex([*leading, length_along(flags, x.shape)], swap)
        if x.dtype.is_complex:
            order = _complex_order(ctx, keys)
            ordered = order if self.dtype else _taken(ctx, keys, order)
        else:
            ordered = sorting.argsort(ctx, keys) if self.dtype else sorting.sort(ctx, keys)
        return ordered.reindex(x.shape, swap)


class SortOp(Sorting):
    """`numpy.sort`."""

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = np.sort(inputs[0], int(inputs[1]), "stable")

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        x, axis = inputs
        [g] = output_grads
        blank = zeros_like(x, g.dtype)
        order = argsort(x, axis)
        if is_symbolic(axis):
            flags = enumerate(is_axis(axis, x.ndim))
            sources = blank[tuple([switch(flag, order, all_positions(x, k)) for k, flag in flags])]
        else:
            sources = take_along_axis(blank, order, axis)
        return [inc_subtensor(sources, g), None]


class ArgSortOp(Sorting):
    """`numpy.argsort`."""

    dtype = "int64"

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = np.argsort(inputs[0], int(inputs[1]), "stable")


def sort(
    a: TensorLike,
    axis: Integer | None = -1,
    kind: str | None = "quicksort",
    order: Sequence[str] | None = None,
    *,
    descending: bool = False,
    stable: bool | None = None,
) -> Tensor:
    """`a` in ascending or `descending` order along `axis`; with None, flattened. Every sort is `stable`."""
    op = SortOp(kind or "quicksort", order)
    if not descending:
        return op(a, axis)
    x, axis = with_axis(a, axis)
    return cut(op(x, axis), axis, None, None, -1)


def argsort(
    a: TensorLike,
    axis: Integer | None = -1,
    kind: str | None = "quicksort",
    order: Sequence[str] | None = None,
    *,
    descending: bool = False,
    stable: bool | None = None,
) -> Tensor:
    """The positions that `sort` `a` along `axis`. Equal elements keep their order."""
    op = ArgSortOp(kind or "quicksort", order)
    if not descending:
        return op(a, axis)
    x, axis = with_axis(a, axis)
    from_the_end = op(cut(x, axis, None, None, -1), axis)  # so that ties come out in order when read backwards
    return x.shape[axis] - 1 - cut(from_the_end, axis, None, None, -1)


class ArgTopK(Ordering):
    """`(x, kth)` gives the positions of `topk_and_argtopk`."""

    __props__ = ("axis",)

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def make_node(self, x: TensorLike, kth: Integer) -> Node:
        x = as_tensor_variable(x)
        axis = normalize_axis(self.axis, x.ndim)
        kth = cast(as_size(kth, "topk"), "int64")
        return ArgTopK(axis).apply_to([x, kth], "int64", broadcastable={axis: False})

    def shapes(self, require: Require, x: Dims, _: Dims) -> Shapes:
        kth = require.size(1)
        count = dim.maximum(kth, -kth)
        length = x[self.axis]
        message = "kth cannot be 0, or exceed the length of the axis; it is {}, and the length is {}."
        require(dim.less(0, count) * dim.at_most(count, length), message, kth, length)
        return [[*x[: self.axis], count, *x[self.axis + 1 :]]]

    def size_inputs(self, node: Node) -> Sequence[int]:
        return (1,)

    def connection_pattern(self, node: Node) -> list[list[bool]]:
        return [[True], [False]]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        x = np.moveaxis(inputs[0], self.axis, -1)
        kth = int(inputs[1])
        if kth < 0:
            order = np.argsort(x, -1, "stable")
        else:  # sorting from the far end, and reading the result backwards, keeps ties in their order
            order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], -1, "stable")[..., ::-1]
        output_storage[0][0] = np.moveaxis(order[..., : abs(kth)], -1, self.axis)

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        return [ArgTopK(self.axis + 1)(*batch.inputs)]

    def lower_to(self, ctx: Lowering, node: Node, x: View, _: None) -> View:
        swap = list(range(x.ndim))
        swap[self.axis], swap[-1] = swap[-1], swap[self.axis]
        largest = dim.less(0, ctx.size(node.inputs[1]))
        return sorting.select(ctx, x.shuffle(swap), ctx.shapes[0][self.axis], largest).shuffle(swap)


def topk_and_argtopk(
    x: TensorLike, kth: Integer, axis: Integer | None = -1, sorted: bool = True, idx_dtype: str = "int64"
) -> tuple[Tensor, Tensor]:
    """The `kth` largest elements along `axis`, largest first, and their positions. Ties go to the earliest.

    A negative `kth` gives the smallest, smallest first.
    """
    x, axis = with_axis(x, axis)
    if idx_dtype not in integer_dtypes:
        raise TypeError(f"topk: idx_dtype must be an integer dtype, not {idx_dtype!r}.")
    best = ArgTopK(axis)(x, kth)
    return take_along_axis(x, best, axis), cast(best, idx_dtype)


def topk(
    x: TensorLike, kth: Integer, axis: Integer | None = -1, sorted: bool = True, idx_dtype: str = "int64"
) -> Tensor:
    """The values of `topk_and_argtopk`."""
    return topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[0]


def argtopk(
    x: TensorLike, kth: Integer, axis: Integer | None = -1, sorted: bool = True, idx_dtype: str = "int64"
) -> Tensor:
    """The positions of `topk_and_argtopk`."""
    return topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[1]


class SearchsortedOp(Ordering):
    """`numpy.searchsorted`."""

    __props__ = ("side",)

    def __init__(self, side: str = "left") -> None:
        if side not in ("left", "right"):
            raise ValueError(f"searchsorted: side must be left or right, not {side!r}.")
        self.side = side

    def make_node(self, x: TensorLike, v: TensorLike, sorter: TensorLike | None = None) -> Node:
        x = as_tensor_variable(x)
        v = as_tensor_variable(v)
        if x.ndim != 1:
            raise TypeError(f"{self}: expected a vector to search, but {x} has {x.ndim} dimensions.")
        if sorter is not None:
            x = x[sorter]
        dtype = upcast(x.dtype, v.dtype)
        if x.type.element.is_integer and v.type.element.is_integer and dtype not in integer_dtypes:
            return self.apply_to([x, v], "int64")  # uint64 and a signed dtype, which a float would round
        return self.apply_to([cast(x, dtype), cast(v, dtype)], "int64")

    def shapes(self, require: Require, x: Dims, v: Dims) -> Shapes:
        return [v]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        x, v = inputs
        if x.dtype != v.dtype:  # Python's integers hold both
            x, v = x.astype(object), v.astype(object)
        output_storage[0][0] = np.asarray(x.searchsorted(v, "left" if self.side == "left" else "right"))

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors | None:
        return None if batch.mapped[0] else [self(*batch.inputs)]

    def lower_to(self, ctx: Lowering, node: Node, x: View, v: View) -> View:
        out = ctx.empty(ctx.shapes[0], INT64)
        with ctx.kernel(v.shape) as k:
            value = k.keep(v[k.index])

            def is_before(at: Expr) -> Expr:
                return precedes(x[at], value) if self.side == "left" else ~precedes(value, x[at])

            k.store(out, k.index, sorting.search(k, x.shape[0], is_before))
        return out


def searchsorted(x: TensorLike, v: TensorLike, side: str = "left", sorter: TensorLike | None = None) -> Tensor:
    """For each element of `v`, where to insert it to keep the vector `x`, or `x[sorter]`, in order."""
    return SearchsortedOp(side)(x, v, sorter)


class Unique(TensorOp):
    """`numpy.unique`: the distinct elements, or slices along `axis`, in order. For a GPU it is rewritten as sorts."""

    __props__ = ("return_index", "return_inverse", "return_counts", "axis")

    def __init__(
        self,
        return_index: bool = False,
        return_inverse: bool = False,
        return_counts: bool = False,
        axis: int | None = None,
    ) -> None:
        self.return_index = return_index
        self.return_inverse = return_inverse
        self.return_counts = return_counts
        self.axis = axis

    def make_node(self, x: TensorLike) -> Node:
        x, _ = with_axis(x, self.axis)
        extras = ["int64" for wanted in (self.return_index, self.return_inverse, self.return_counts) if wanted]
        return self.apply_to([x], x.dtype, *extras)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        axis = normalize_axis(self.axis or 0, len(x))
        distinct = require.unknown()  # only the data can tell
        shapes = [[*x[:axis], distinct, *x[axis + 1 :]]]
        if self.return_index:
            shapes.append([distinct])
        if self.return_inverse:  # as in Theano, it is never broadcastable
            shapes.append([distinct if require.broadcastable(0)[axis] else x[axis]])
        if self.return_counts:
            shapes.append([distinct])
        return shapes

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        if len(output_storage) == 1:  # without the counts NumPy may hash, which is many times slower than its sort
            output_storage[0][0], _ = np.unique(inputs[0], return_counts=True, axis=self.axis)
            return
        found = np.unique(  # type: ignore[call-overload]  # NumPy's stubs take only literal flags
            inputs[0], self.return_index, self.return_inverse, self.return_counts, self.axis
        )
        for cell, result in zip(output_storage, found, strict=True):
            cell[0] = result

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return [grad_undefined(self, 0, inputs[0])]
