"""Running sums and products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.graph.basic import Apply
from symgraph.graph.op import Op
from symgraph.kernel.algorithms.prefix import prefix
from symgraph.kernel.expr import COMBINE
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.alloc import ones_like, zeros_like
from symgraph.ops.elemwise import normalize_axis
from symgraph.ops.join import join
from symgraph.ops.math import cast
from symgraph.ops.shape import flatten, patternbroadcast
from symgraph.ops.type import as_tensor_variable, upcast


def cut(x: Any, axis: int, *bounds: Any) -> Any:
    """`x` sliced along one axis."""
    return x[(*[slice(None)] * axis, slice(*bounds))]


def _backwards(x: Any, axis: int) -> Any:
    return cut(x, axis, None, None, -1)


def _delayed(x: Any, axis: int, fill: Any) -> Any:
    """`x` moved one place along `axis`. `fill` makes the new first element from the old."""
    return patternbroadcast(join(axis, fill(cut(x, axis, 1)), cut(x, axis, -1)), x.broadcastable)


def _sent_back(factors: Any, gradient: Any, axis: int) -> Any:
    """s[i] = gradient[i] + factors[i + 1] * s[i + 1], which is how a chain of products passes its gradient back."""
    following = _delayed(_backwards(factors, axis), axis, zeros_like)
    return _backwards(Recurrence(axis)(following, _backwards(gradient, axis)), axis)


class CumOp(Op):
    """The running sum (`mode` "add") or product ("mul") along `axis`, or of the flattened array."""

    __props__ = ("axis", "mode")

    def __init__(self, axis: Any = None, mode: str = "add") -> None:
        if mode not in ("add", "mul"):
            raise ValueError(f"CumOp: mode must be add or mul, not {mode!r}.")
        self.axis, self.mode = axis, mode

    def make_node(self, x: Any) -> Apply:
        x = flatten(x) if self.axis is None else as_tensor_variable(x)
        x = cast(x, "int64") if x.dtype == "bool" else x
        return Apply(CumOp(normalize_axis(0 if self.axis is None else self.axis, x.ndim), self.mode), [x], [x.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = (np.cumsum if self.mode == "add" else np.cumprod)(inputs[0], self.axis, inputs[0].dtype)

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        [x], [g] = inputs, output_grads
        if self.mode == "add":
            return [_backwards(cumsum(_backwards(g, self.axis), self.axis), self.axis)]
        return [_delayed(outputs[0], self.axis, ones_like) * _sent_back(x, g, self.axis)]  # nothing divides by a zero

    def lower_to(self, ctx: Lowering, node: Apply, x: View) -> list[View]:
        return prefix(ctx, [x], self.axis, lambda a, b: [COMBINE[self.mode](a[0], b[0])])


class Recurrence(Op):
    """y[i] = a[i] * y[i - 1] + b[i] along `axis`, from y[0] = b[0]. Its gradient is another."""

    __props__ = ("axis",)
    MISFIT = "the shapes {} and {} differ."

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def make_node(self, a: Any, b: Any) -> Apply:
        a, b = (cast(x, upcast(a.dtype, b.dtype)) for x in (a, b))
        return Apply(self, [a, b], [b.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        if inputs[0].shape != inputs[1].shape:
            raise ValueError(self.MISFIT.format(inputs[0].shape, inputs[1].shape))
        output_storage[0][0] = result = inputs[1].copy()
        a, y = np.moveaxis(inputs[0], self.axis, 0), np.moveaxis(result, self.axis, 0)
        for i in range(1, len(y)):
            y[i] += a[i] * y[i - 1]

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes[1:]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        back = _sent_back(inputs[0], output_grads[0], self.axis)
        return [back * _delayed(outputs[0], self.axis, zeros_like), back]

    def lower_to(self, ctx: Lowering, node: Apply, a: View, b: View) -> View:
        for sizes in zip(a.shape, b.shape, strict=True):
            ctx.same(*sizes, self.MISFIT, a.shape, b.shape)
        return prefix(ctx, [a, b], self.axis, lambda p, q: [p[0] * q[0], p[1] * q[0] + q[1]])[1]


def cumsum(x: Any, axis: int | None = None) -> Any:
    """The running sum along `axis`, or of the flattened array, in the dtype of `x`. Bools are counted in int64."""
    return CumOp(axis, "add")(x)


def cumprod(x: Any, axis: int | None = None) -> Any:
    """The running product along `axis`, or of the flattened array."""
    return CumOp(axis, "mul")(x)


def diff(x: Any, n: int = 1, axis: int = -1) -> Any:
    """The differences between neighbours along `axis`, taken `n` times."""
    x = as_tensor_variable(x)
    axis = normalize_axis(axis, x.ndim)
    if n < 0:
        raise ValueError(f"diff: n cannot be negative, but is {n}.")
    for _ in range(n):
        later, earlier = cut(x, axis, 1, None), cut(x, axis, -1)
        x = later ^ earlier if x.dtype == "bool" else later - earlier
    return x
