"""Softmax and its logarithm."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from symgraph.dim import Dims, Require, Shapes
from symgraph.kernel.expr import Expr, call
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops import math
from symgraph.ops.elemwise import normalize_axes, normalize_axis
from symgraph.ops.methods import Axes, Tensor, TensorLike, Tensors
from symgraph.ops.reduce import CAReduce, restore_axes
from symgraph.ops.scalar import real_floating
from symgraph.ops.shape import shape_padleft
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage, TensorOp
from symgraph.ops.type import as_tensor_variable


def _as_float(x: Tensor) -> Tensor:
    _, dtype = real_floating(x.dtype)
    return math.cast(x, dtype)


class Normalizing(TensorOp):
    """An op that turns scores into a distribution along `axis`."""

    __props__ = ("axis",)

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __str__(self) -> str:
        name = type(self).__name__
        return name if self.axis == -1 else f"{name}{{axis={self.axis}}}"

    def make_node(self, x: TensorLike) -> Node:
        x = as_tensor_variable(x)
        normalize_axis(self.axis, x.ndim)
        x = _as_float(x)
        return self.apply_to([x], x.dtype)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        return [x]

    def _shifted(self, x: np.ndarray) -> np.ndarray:
        shifted: np.ndarray = x - x.max(self.axis, keepdims=True, initial=-np.inf)
        return shifted

    def _along(self, ctx: Lowering, x: View, combine: str, element: Callable[..., Expr]) -> View:
        return ctx.reduce(x.shape, [self.axis % x.ndim], combine, element, keepdims=True)


class Softmax(Normalizing):
    """exp(x), scaled to sum to 1 along `axis`."""

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        e = np.exp(self._shifted(inputs[0]))
        output_storage[0][0] = e / e.sum(self.axis, keepdims=True)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        weighted = output_grads[0] * outputs[0]  # where the gradient divides by the output, a rewrite cancels the two
        return [weighted - outputs[0] * weighted.sum(self.axis, keepdims=True)]

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        top = self._along(ctx, x, "maximum", lambda *i: x[i])
        e = ctx.map(x.shape, lambda *i: call("decay", x[i] - top.element(i)))
        total = self._along(ctx, x, "add", lambda *i: e[i])
        return ctx.map(x.shape, lambda *i: e[i] * (1 / total.element(i)))


class LogSoftmax(Normalizing):
    """The logarithm of Softmax, without its underflow."""

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        shifted = self._shifted(inputs[0])
        output_storage[0][0] = shifted - np.log(np.exp(shifted).sum(self.axis, keepdims=True))

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        [g] = output_grads
        return [g - math.exp(outputs[0]) * g.sum(self.axis, keepdims=True)]

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        top = self._along(ctx, x, "maximum", lambda *i: x[i])
        total = self._along(ctx, x, "add", lambda *i: call("decay", x[i] - top.element(i)))
        logarithm = ctx.map(total.shape, lambda *i: call("log", total[i]))
        return ctx.map(x.shape, lambda *i: x[i] - top.element(i) - logarithm.element(i))


def _rows(x: TensorLike, axis: int | None) -> tuple[Tensor, int]:
    """`x`, and the axis counted from the end."""
    x = as_tensor_variable(x)
    if axis is None:
        axis = -1
        if x.ndim == 1:
            x = shape_padleft(x)
    return x, normalize_axis(axis, x.ndim) - x.ndim


def softmax(c: TensorLike, axis: int | None = None) -> Tensor:
    """exp(c), scaled to sum to 1 along the last axis or `axis`. Without `axis`, a vector becomes one row."""
    c, axis = _rows(c, axis)
    return Softmax(axis)(c)


def logsoftmax(c: TensorLike, axis: int | None = None) -> Tensor:
    """The logarithm of `softmax`."""
    c, axis = _rows(c, axis)
    return LogSoftmax(axis)(c)


def logsumexp(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """log(sum(exp(x))), without overflow."""
    x = _as_float(as_tensor_variable(x))
    axes = normalize_axes(axis, x.ndim)
    top = CAReduce(math.maximum.scalar_op, axes)(x)
    top = math.switch(math.isinf(top), 0, top)
    total = math.exp(x - restore_axes(top, axes)).sum(axes)
    total.tag.shifted = True
    result = math.log(total) + top
    return restore_axes(result, axes) if keepdims else result
