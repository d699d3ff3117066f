"""Softmax, its logarithm, and the logarithm of its divisor."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from symgraph.dim import Dims, Require, Shapes
from symgraph.graph.batch import Batch
from symgraph.kernel.expr import Expr, call, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops import math
from symgraph.ops.elemwise import normalize_axes, normalize_axis
from symgraph.ops.methods import Axes, Tensor, TensorLike, Tensors
from symgraph.ops.reduce import CAReduce, Reduction, restore_axes
from symgraph.ops.rows import weighted
from symgraph.ops.scalar import real_floating
from symgraph.ops.shape import shape_padleft
from symgraph.ops.stable.functions import peak_of, shifted_exp
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage, TensorOp
from symgraph.ops.type import as_tensor_variable


def as_float(value: TensorLike) -> Tensor:
    """The value in the float dtype that functions such as `exp` would give it."""
    x = as_tensor_variable(value)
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
        x = as_float(x)
        return self.apply_to([x], x.dtype)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        return [x]

    def _shifted(self, x: np.ndarray) -> np.ndarray:
        shifted: np.ndarray = x - x.max(self.axis, keepdims=True, initial=-np.inf)
        return shifted

    def _along(self, ctx: Lowering, x: View, combine: str, element: Callable[..., Expr]) -> View:
        return ctx.reduce(x.shape, [self.axis % x.ndim], combine, element, keepdims=True)

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        return [type(self)(self.axis if self.axis < 0 else self.axis + 1)(*batch.inputs)]


class Softmax(Normalizing):
    """exp(x), scaled to sum to 1 along `axis`."""

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        e = np.exp(self._shifted(inputs[0]))
        output_storage[0][0] = e / e.sum(self.axis, keepdims=True)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        terms = weighted(output_grads[0], outputs[0])
        return [terms - weighted(terms.sum(self.axis, keepdims=True), outputs[0])]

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
        return [g - weighted(g.sum(self.axis, keepdims=True), math.exp(outputs[0]))]

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        top = self._along(ctx, x, "maximum", lambda *i: x[i])
        total = self._along(ctx, x, "add", lambda *i: call("decay", x[i] - top.element(i)))
        logarithm = ctx.map(total.shape, lambda *i: call("log", total[i]))
        return ctx.map(x.shape, lambda *i: x[i] - top.element(i) - logarithm.element(i))


def peak_along(x: Tensor, axes: Sequence[int]) -> Tensor:
    """What to take from exponents before summing along `axes`, which may be empty: see `peak_of`."""
    return peak_of(CAReduce(math.maximum.scalar_op, axes)(x))


class LogSumExp(Reduction):
    """log(sum(exp(x))), without overflow."""

    __props__ = ("axis",)

    def __init__(self, axis: Axes = None) -> None:
        self.axis = axis

    def make_node(self, x: TensorLike) -> Node:
        x = as_float(x)
        return self._node(x, x.dtype)

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        x = np.asarray(inputs[0], node.outputs[0].type.element.accumulator.numpy)
        top = x.max(self.axes, keepdims=True, initial=-np.inf)
        peak = np.where(np.isinf(top), 0, top)
        with np.errstate(all="ignore"):
            result = np.log(np.exp(x - peak).sum(self.axes)) + peak.squeeze(self.axes)
        output_storage[0][0] = np.asarray(result, node.outputs[0].dtype)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        [x] = inputs
        axes = self.axes
        if len(axes) == 1:
            shares = Softmax(axes[0] - x.ndim)(x)
        else:
            terms = shifted_exp(x, restore_axes(peak_along(x, axes), axes))
            shares = terms / terms.sum(axes, keepdims=True)
        return [weighted(restore_axes(output_grads[0], axes), shares)]

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        top = ctx.reduce(x.shape, self.axes, "maximum", lambda *i: x[i], keepdims=True)
        wide = x.dtype.accumulator if x.dtype.accumulator in ctx.target.dtypes else x.dtype

        def term(*i: Expr) -> Expr:
            """Equal infinities have no difference."""
            return call("decay", where(x[i].eq(top.element(i)), 0, x[i] - top.element(i))).cast(wide)

        total = ctx.reduce(x.shape, self.axes, "add", term, x.dtype, keepdims=True)
        result = ctx.map(total.shape, lambda *i: call("log", total[i]) + top[i])
        return result.shuffle([axis for axis in range(x.ndim) if axis not in self.axes])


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
    x = as_tensor_variable(x)
    result = LogSumExp(axis)(x)
    return restore_axes(result, normalize_axes(axis, x.ndim)) if keepdims else result
