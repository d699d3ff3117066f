"""Ops that pass their input through, and change only what its gradient is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from symgraph.dim import Dims, Require, Shapes
from symgraph.graph.basic import Apply, Variable
from symgraph.graph.batch import Batch
from symgraph.graph.op import Cell
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.autodiff.markers import disconnected, grad_undefined
from symgraph.ops.ifelse import as_host_variable
from symgraph.ops.math import cast, clip
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.tensor_op import Gradients, ShapedOp
from symgraph.ops.type import as_tensor_variable


class ViewOp(ShapedOp[Variable]):
    """A new variable with the same value and gradient. A rewrite removes it, and its kin, once gradients are built."""

    __props__: tuple[str, ...] = ()
    takes_halves = True

    def make_node(self, x: TensorLike) -> Apply:
        variable = as_host_variable(x)  # of any type, which the output shares
        return Apply(self, [variable], [variable.type()])

    def shapes(self, require: Require, x: Dims) -> Shapes:
        return [x]

    def perform(self, node: Apply, inputs: Sequence[object], output_storage: Sequence[Cell]) -> None:
        output_storage[0][0] = inputs[0]

    def L_op(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]
    ) -> Gradients:
        return output_grads

    def batch_node(self, node: Apply, batch: Batch) -> Sequence[Variable] | None:
        return [self(*batch.inputs)]

    def lower_to(self, ctx: Lowering, node: Apply, x: View) -> View:
        return x

    if TYPE_CHECKING:  # right for all but the rare sparse input

        def __call__(self, *inputs: TensorLike, **options: object) -> Tensor: ...


class ZeroGrad(ViewOp):
    """Its gradient is zero."""

    def L_op(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]
    ) -> Gradients:
        return [None]


class DisconnectedGrad(ViewOp):
    """To `grad`, its output does not depend on its input."""

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False]]

    def L_op(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]
    ) -> Gradients:
        return [disconnected()]


class UndefinedGrad(ViewOp):
    """It has no gradient."""

    def L_op(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]
    ) -> Gradients:
        return [grad_undefined(self, 0, inputs[0])]


class GradClip(ViewOp):
    """Its gradient is clipped."""

    __props__ = ("clip_lower_bound", "clip_upper_bound")

    def __init__(self, clip_lower_bound: float | Variable, clip_upper_bound: float | Variable) -> None:
        self.clip_lower_bound = lower = _hashable(clip_lower_bound)
        self.clip_upper_bound = upper = _hashable(clip_upper_bound)
        if isinstance(lower, float) and isinstance(upper, float) and upper < lower:
            raise ValueError(f"grad_clip: the lower bound, {clip_lower_bound}, exceeds the upper, {clip_upper_bound}.")

    def L_op(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]
    ) -> Gradients:
        g = as_tensor_variable(output_grads[0])
        return [clip(g, cast(self.clip_lower_bound, g.dtype), cast(self.clip_upper_bound, g.dtype))]


class GradScale(ViewOp):
    """Its gradient is multiplied."""

    __props__ = ("multiplier",)

    def __init__(self, multiplier: float | Variable) -> None:
        self.multiplier = _hashable(multiplier)

    def L_op(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]
    ) -> Gradients:
        g = as_tensor_variable(output_grads[0])
        return [g * cast(self.multiplier, g.dtype)]


def _hashable(number: float | Variable) -> float | Variable:
    return number if isinstance(number, Variable) else float(number)


view_op = ViewOp()


def zero_grad(x: TensorLike) -> Tensor:
    """`x`, through which the gradient is zero."""
    return ZeroGrad()(x)


def disconnected_grad(x: TensorLike) -> Tensor:
    """`x`, as a constant to `grad`: a cost that depends on a variable only through it is disconnected from that."""
    return DisconnectedGrad()(x)


def undefined_grad(x: TensorLike) -> Tensor:
    """`x`, through which asking for a gradient raises NullTypeGradError."""
    return UndefinedGrad()(x)


def grad_clip(x: TensorLike, lower_bound: float | Variable, upper_bound: float | Variable) -> Tensor:
    """`x`, through which each element of the gradient is clipped to the bounds."""
    return GradClip(lower_bound, upper_bound)(x)


def grad_scale(x: TensorLike, multiplier: float | Variable) -> Tensor:
    """`x`, through which the gradient is multiplied."""
    return GradScale(multiplier)(x)
