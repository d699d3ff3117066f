"""Running sums and products."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from symgraph.dim import Dims, Require, Shapes
from symgraph.graph.batch import Batch
from symgraph.kernel.algorithms.prefix import prefix
from symgraph.kernel.expr import COMBINE, Expr, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.alloc import ones_like, zeros_like
from symgraph.ops.elemwise import normalize_axis
from symgraph.ops.indexing import cut, with_axis
from symgraph.ops.join import join
from symgraph.ops.math import cast
from symgraph.ops.methods import DTypeLike, Integer, Tensor, TensorLike, Tensors
from symgraph.ops.rows import masked_mul, weighted
from symgraph.ops.shape import patternbroadcast
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage, TensorOp
from symgraph.ops.type import as_tensor_variable, upcast


def _backwards(x: Tensor, axis: int) -> Tensor:
    return cut(x, axis, None, None, -1)


def _delayed(x: Tensor, axis: int, fill: Callable[[Tensor], Tensor]) -> Tensor:
    """`x` moved one place along `axis`. `fill` makes the new first element from the old."""
    moved = join(axis, fill(cut(x, axis, 1)), cut(x, axis, -1))
    return patternbroadcast(moved, x.broadcastable)


def _sent_back(factors: Tensor, gradient: Tensor, axis: int) -> Tensor:
    """s[i] = gradient[i] + factors[i + 1] * s[i + 1], which is how a chain of products passes its gradient back."""
    following = _delayed(_backwards(factors, axis), axis, zeros_like)
    return _backwards(Recurrence(axis)(following, _backwards(gradient, axis)), axis)


class CumOp(TensorOp):
    """The running sum (`mode` "add") or product ("mul") along `axis`, or of the flattened array."""

    __props__ = ("axis", "mode")

    def __init__(self, axis: Integer | None = None, mode: str = "add") -> None:
        if mode not in ("add", "mul"):
            raise ValueError(f"CumOp: mode must be add or mul, not {mode!r}.")
        self.axis = axis
        self.mode = mode

    def make_node(self, x: TensorLike) -> Node:
        x, axis = with_axis(x, self.axis)
        if x.type.element.is_bool:
            x = cast(x, "int64")
        return CumOp(axis, self.mode).apply_to([x], x.dtype)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        return [x]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        [x] = inputs
        accumulate = np.cumsum if self.mode == "add" else np.cumprod
        output_storage[0][0] = accumulate(x, normalize_axis(self.axis, x.ndim), x.dtype)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        [x] = inputs
        [g] = output_grads
        axis = normalize_axis(self.axis, x.ndim)
        if self.mode == "add":
            return [_backwards(cumsum(_backwards(g, axis), axis), axis)]
        return [weighted(_sent_back(x, g, axis), _delayed(outputs[0], axis, ones_like))]  # nothing divides by a zero

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        return [CumOp(normalize_axis(self.axis, node.out.ndim) + 1, self.mode)(*batch.inputs)]

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> Sequence[View]:
        combine = COMBINE[self.mode]
        axis = normalize_axis(self.axis, x.ndim)
        return prefix(ctx, [x], axis, lambda earlier, later: [combine(earlier[0], later[0])])


class Recurrence(TensorOp):
    """y[i] = a[i] * y[i - 1] + b[i] along `axis`, from y[0] = b[0]. Its gradient is another.

    It carries gradients, so a y of zero absorbs an infinite a.
    """

    __props__ = ("axis",)
    MISFIT = "the shapes {} and {} differ."

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def make_node(self, a: Tensor, b: Tensor) -> Node:
        dtype = upcast(a.dtype, b.dtype)
        return self.apply_to([cast(a, dtype), cast(b, dtype)], dtype)

    def shapes(self, require: Require, a: Dims, b: Dims) -> Shapes:
        return [[require.same(own, other, self.MISFIT, a, b) for own, other in zip(b, a, strict=True)]]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        result = inputs[1].copy()
        a = np.moveaxis(inputs[0], self.axis, 0)
        y = np.moveaxis(result, self.axis, 0)
        for i in range(1, len(y)):
            y[i] += np.where(y[i - 1] == 0, 0, a[i] * y[i - 1])
        output_storage[0][0] = result

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        back = _sent_back(inputs[0], output_grads[0], self.axis)
        return [masked_mul(back, _delayed(outputs[0], self.axis, zeros_like)), back]

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        return [Recurrence(self.axis + 1)(batch.stacked(0), batch.stacked(1))]

    def lower_to(self, ctx: Lowering, node: Node, a: View, b: View) -> View:
        _, y = prefix(ctx, [a, b], self.axis, _composed)
        return y


def _composed(earlier: Sequence[Expr], later: Sequence[Expr]) -> list[Expr]:
    """The (a, b) of the one step y -> a * y + b that does the work of two."""
    a, b = earlier
    next_a, next_b = later
    return [a * next_a, where(b.eq(0), b, b * next_a) + next_b]


def cumsum(x: TensorLike, axis: Integer | None = None, dtype: DTypeLike = None) -> Tensor:
    """The running sum along `axis`, or of the flattened array, in `dtype` or that of `x`. Bools give int64."""
    return CumOp(axis, "add")(x if dtype is None else cast(x, dtype))


def cumprod(x: TensorLike, axis: Integer | None = None, dtype: DTypeLike = None) -> Tensor:
    """The running product along `axis`, or of the flattened array."""
    return CumOp(axis, "mul")(x if dtype is None else cast(x, dtype))


def diff(x: TensorLike, n: int = 1, axis: Integer = -1) -> Tensor:
    """The differences between neighbours along `axis`, taken `n` times."""
    x = as_tensor_variable(x)
    axis = normalize_axis(axis, x.ndim)
    if n < 0:
        raise ValueError(f"diff: n cannot be negative, but is {n}.")
    for _ in range(n):
        later = cut(x, axis, 1, None)
        earlier = cut(x, axis, -1)
        x = later ^ earlier if x.type.element.is_bool else later - earlier
    return x
