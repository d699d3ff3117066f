"""Sorting and searching. Sorts are stable, and put NaN last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.graph.basic import Apply
from symgraph.graph.op import Op
from symgraph.kernel.algorithms.sorting import bisect, merge_sort, precedes
from symgraph.kernel.expr import const, index
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.alloc import zeros_like
from symgraph.ops.autodiff.markers import grad_undefined
from symgraph.ops.cumulative import cut
from symgraph.ops.elemwise import normalize_axis, output
from symgraph.ops.indexing import inc_subtensor, take_along_axis
from symgraph.ops.math import cast, neq, switch
from symgraph.ops.shape import Assert, as_size, flatten, patternbroadcast
from symgraph.ops.static import static_elements
from symgraph.ops.type import as_tensor_variable, constant, integer_dtypes, upcast


class Sorting(Op):
    """Takes a tensor and a constant axis. Every `kind` is served by the same stable sort."""

    __props__ = ()
    dtype: str | None = None

    def __init__(self, kind: str = "quicksort", order: Any = None) -> None:
        if kind not in ("quicksort", "mergesort", "heapsort", "stable") or order:
            raise ValueError(f"{self}: there is no sort of kind {kind!r} and order {order!r}.")

    def make_node(self, x: Any, axis: Any = -1) -> Apply:
        x = flatten(x) if axis is None else as_tensor_variable(x)
        axis = normalize_axis(0 if axis is None else axis, x.ndim)
        return Apply(self, [x, constant(axis)], [output(self.dtype or x.dtype, x.broadcastable)])

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes[:1]

    def size_inputs(self, node: Apply) -> Sequence[int]:
        return (1,)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False]]

    def lower_to(self, ctx: Lowering, node: Apply, x: View, _: None) -> View:
        axis, last = int(node.inputs[1].data), x.ndim - 1
        swap = [{axis: last, last: axis}.get(k, k) for k in range(x.ndim)]
        arrays = [x.shuffle(swap)]
        if self.dtype:
            arrays.append(ctx.map(arrays[0].shape, lambda *i: i[-1]))
        return merge_sort(ctx, arrays)[-1].shuffle(swap)


class SortOp(Sorting):
    """`numpy.sort`."""

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = np.sort(inputs[0], int(inputs[1]), "stable")

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        (x, axis), [g] = inputs, output_grads
        return [inc_subtensor(take_along_axis(zeros_like(x, g.dtype), argsort(x, axis), axis), g), None]


class ArgSortOp(Sorting):
    """`numpy.argsort`."""

    dtype = "int64"

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = np.argsort(inputs[0], int(inputs[1]), "stable")


def sort(a: Any, axis: Any = -1, kind: str = "quicksort", order: Any = None) -> Any:
    """`a` in ascending order along `axis`; with None, flattened."""
    return SortOp(kind, order)(a, axis)


def argsort(a: Any, axis: Any = -1, kind: str = "quicksort", order: Any = None) -> Any:
    """The positions that sort `a` along `axis`. Equal elements keep their order."""
    return ArgSortOp(kind, order)(a, axis)


def topk_and_argtopk(x: Any, kth: Any, axis: Any = -1, sorted: bool = True, idx_dtype: str = "int64") -> Any:
    """The `kth` largest elements along `axis`, largest first, and their positions. Ties go to the earliest.

    A negative `kth` gives the smallest, smallest first.
    """
    x, kth = flatten(x) if axis is None else as_tensor_variable(x), cast(as_size(kth, "topk"), "int64")
    axis = normalize_axis(0 if axis is None else axis, x.ndim)
    if idx_dtype not in integer_dtypes:
        raise TypeError(f"topk: idx_dtype must be an integer dtype, not {idx_dtype!r}.")
    [known], length = static_elements(kth) or [None], x.shape[axis]
    # Sorting from the far end, and reading the result backwards, keeps ties in their order.
    step: Any = switch(kth < 0, 1, -1) if known is None else 1 if known < 0 else -1
    order = cut(argsort(cut(x, axis, None, None, step), axis), axis, None, None, step)
    order = cut(switch(step < 0, length - 1 - order, order), axis, abs(kth))
    fits = Assert("topk: kth cannot be 0, or exceed the length of the axis.", ValueError)
    order = fits(order, neq(kth, 0) & (abs(kth) <= length))
    order = patternbroadcast(order, [one and k != axis for k, one in enumerate(x.broadcastable)])
    return take_along_axis(x, order, axis), cast(order, idx_dtype)


def topk(x: Any, kth: Any, axis: Any = -1, sorted: bool = True, idx_dtype: str = "int64") -> Any:
    """The values of `topk_and_argtopk`."""
    return topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[0]


def argtopk(x: Any, kth: Any, axis: Any = -1, sorted: bool = True, idx_dtype: str = "int64") -> Any:
    """The positions of `topk_and_argtopk`."""
    return topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[1]


class SearchsortedOp(Op):
    """`numpy.searchsorted`."""

    __props__ = ("side",)

    def __init__(self, side: str = "left") -> None:
        if side not in ("left", "right"):
            raise ValueError(f"searchsorted: side must be left or right, not {side!r}.")
        self.side = side

    def make_node(self, x: Any, v: Any, sorter: Any = None) -> Apply:
        x, v = as_tensor_variable(x), as_tensor_variable(v)
        if x.ndim != 1:
            raise TypeError(f"{self}: expected a vector to search, but {x} has {x.ndim} dimensions.")
        x, dtype = x if sorter is None else x[sorter], upcast(x.dtype, v.dtype)
        return Apply(self, [cast(x, dtype), cast(v, dtype)], [output("int64", v.broadcastable)])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = np.asarray(inputs[0].searchsorted(inputs[1], self.side))

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes[1:]

    def lower_to(self, ctx: Lowering, node: Apply, x: View, v: View) -> View:
        out = ctx.empty(v.shape, "int64")
        with ctx.kernel(v.shape) as k:

            def is_before(at: Any) -> Any:
                return precedes(x[at], v[k.index]) if self.side == "left" else ~precedes(v[k.index], x[at])

            k.store(out, k.index, bisect(k, const(0, "int64"), index(x.shape[0]), is_before))
        return out


def searchsorted(x: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    """For each element of `v`, where to insert it to keep the vector `x`, or `x[sorter]`, in order."""
    return SearchsortedOp(side)(x, v, sorter)


class Unique(Op):
    """`numpy.unique`: the distinct elements, or slices along `axis`, in order."""

    __props__ = ("return_index", "return_inverse", "return_counts", "axis")

    def __init__(
        self, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False, axis: Any = None
    ) -> None:
        self.return_index, self.return_inverse, self.return_counts = return_index, return_inverse, return_counts
        self.axis = axis

    def make_node(self, x: Any) -> Apply:
        x = flatten(x) if self.axis is None else as_tensor_variable(x)
        axis = normalize_axis(self.axis or 0, x.ndim)
        values = output(x.dtype, [one and k != axis for k, one in enumerate(x.broadcastable)])
        return Apply(self, [x], [values, *(output("int64", [False]) for wanted in self._props()[:3] if wanted)])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        results = np.unique(inputs[0], *self._props())
        for cell, result in zip(output_storage, results if len(output_storage) > 1 else [results], strict=True):
            cell[0] = result

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return [grad_undefined(self, 0, inputs[0])]
