"""Softmax and its logarithm."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.graph.basic import Apply
from symgraph.graph.op import Op
from symgraph.kernel.expr import call
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops import math
from symgraph.ops.elemwise import normalize_axis
from symgraph.ops.reduce import CAReduce, restore_axes
from symgraph.ops.scalar import real_floating
from symgraph.ops.shape import shape_padleft
from symgraph.ops.type import as_tensor_variable


class Normalizing(Op):
    __props__ = ("axis",)

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __str__(self) -> str:
        return type(self).__name__ + f"{{axis={self.axis}}}" * (self.axis != -1)

    def make_node(self, x: Any) -> Apply:
        x = as_tensor_variable(x)
        normalize_axis(self.axis, x.ndim)
        x = math.cast(x, real_floating(x.dtype)[1])
        return Apply(self, [x], [x.type()])

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes

    def _shifted(self, x: Any) -> Any:
        return x - x.max(self.axis, keepdims=True, initial=-np.inf)

    def _along(self, ctx: Lowering, x: View, combine: str, element: Any) -> View:
        return ctx.reduce(x.shape, [self.axis % x.ndim], combine, element, keepdims=True)


class Softmax(Normalizing):
    """exp(x), scaled to sum to 1 along `axis`."""

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        e = np.exp(self._shifted(inputs[0]))
        output_storage[0][0] = e / e.sum(self.axis, keepdims=True)

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        weighted = output_grads[0] * outputs[0]  # where the gradient divides by the output, a rewrite cancels the two
        return [weighted - outputs[0] * weighted.sum(self.axis, keepdims=True)]

    def lower_to(self, ctx: Lowering, node: Apply, x: View) -> View:
        top = self._along(ctx, x, "maximum", lambda *i: x[i])
        e = ctx.map(x.shape, lambda *i: call("decay", x[i] - top.element(i)))
        total = self._along(ctx, x, "add", lambda *i: e[i])
        return ctx.map(x.shape, lambda *i: e[i] * (1 / total.element(i)))


class LogSoftmax(Normalizing):
    """The logarithm of Softmax, without its underflow."""

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        shifted = self._shifted(inputs[0])
        output_storage[0][0] = shifted - np.log(np.exp(shifted).sum(self.axis, keepdims=True))

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        [g] = output_grads
        return [g - math.exp(outputs[0]) * g.sum(self.axis, keepdims=True)]

    def lower_to(self, ctx: Lowering, node: Apply, x: View) -> View:
        top = self._along(ctx, x, "maximum", lambda *i: x[i])
        total = self._along(ctx, x, "add", lambda *i: call("decay", x[i] - top.element(i)))
        logarithm = ctx.map(total.shape, lambda *i: call("log", total[i]))
        return ctx.map(x.shape, lambda *i: x[i] - top.element(i) - logarithm.element(i))


def _rows(x: Any, axis: int | None) -> tuple[Any, int]:
    x = as_tensor_variable(x)
    x = shape_padleft(x) if x.ndim == 1 and axis is None else x
    return x, normalize_axis(-1 if axis is None else axis, x.ndim) - x.ndim


def softmax(c: Any, axis: int | None = None) -> Any:
    """exp(c), scaled to sum to 1 along the last axis or `axis`. Without `axis`, a vector becomes one row."""
    c, axis = _rows(c, axis)
    return Softmax(axis)(c)


def logsoftmax(c: Any, axis: int | None = None) -> Any:
    """The logarithm of `softmax`."""
    c, axis = _rows(c, axis)
    return LogSoftmax(axis)(c)


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """log(sum(exp(x))), without overflow."""
    x = as_tensor_variable(x)
    x = math.cast(x, real_floating(x.dtype)[1])
    top = CAReduce(math.maximum.scalar_op, axis)(x)
    axes = top.owner.op.axis
    top = math.switch(math.isinf(top), 0, top)
    total = math.exp(x - restore_axes(top, axes)).sum(axes)
    total.tag.shifted = True
    result = math.log(total) + top
    return restore_axes(result, axes) if keepdims else result
