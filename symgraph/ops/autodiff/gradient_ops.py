"""Ops that pass their input through, and change only what its gradient is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symgraph.graph.basic import Apply, Variable
from symgraph.graph.op import Op
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.autodiff.markers import disconnected, grad_undefined
from symgraph.ops.math import cast, clip
from symgraph.ops.type import as_tensor_variable


class ViewOp(Op):
    """A new variable with the same value and gradient. A rewrite removes it, and its kin, once gradients are built."""

    __props__: tuple[str, ...] = ()

    def make_node(self, x: Any) -> Apply:
        x = x if isinstance(x, Variable) and x.type.device is None else as_tensor_variable(x)
        return Apply(self, [x], [x.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = inputs[0]

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return output_grads

    def lower_to(self, ctx: Lowering, node: Apply, x: View) -> View:
        return x


class ZeroGrad(ViewOp):
    """Its gradient is zero."""

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return [None]


class DisconnectedGrad(ViewOp):
    """To `grad`, its output does not depend on its input."""

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False]]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return [disconnected()]


class UndefinedGrad(ViewOp):
    """It has no gradient."""

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return [grad_undefined(self, 0, inputs[0])]


class GradClip(ViewOp):
    """Its gradient is clipped."""

    __props__ = ("clip_lower_bound", "clip_upper_bound")

    def __init__(self, clip_lower_bound: Any, clip_upper_bound: Any) -> None:
        self.clip_lower_bound, self.clip_upper_bound = _hashable(clip_lower_bound), _hashable(clip_upper_bound)
        if isinstance(self.clip_upper_bound - self.clip_lower_bound, float) and clip_upper_bound < clip_lower_bound:
            raise ValueError(f"grad_clip: the lower bound, {clip_lower_bound}, exceeds the upper, {clip_upper_bound}.")

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        [g] = output_grads
        return [clip(g, cast(self.clip_lower_bound, g.dtype), cast(self.clip_upper_bound, g.dtype))]


class GradScale(ViewOp):
    """Its gradient is multiplied."""

    __props__ = ("multiplier",)

    def __init__(self, multiplier: Any) -> None:
        self.multiplier = _hashable(multiplier)

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return [output_grads[0] * cast(self.multiplier, output_grads[0].dtype)]


def _hashable(number: Any) -> Any:
    return number if isinstance(number, Variable) else float(number)


view_op = ViewOp()


def zero_grad(x: Any) -> Any:
    """`x`, through which the gradient is zero."""
    return ZeroGrad()(x)


def disconnected_grad(x: Any) -> Any:
    """`x`, as a constant to `grad`: a cost that depends on a variable only through it is disconnected from that."""
    return DisconnectedGrad()(x)


def undefined_grad(x: Any) -> Any:
    """`x`, through which asking for a gradient raises NullTypeGradError."""
    return UndefinedGrad()(x)


def grad_clip(x: Any, lower_bound: Any, upper_bound: Any) -> Any:
    """`x`, through which each element of the gradient is clipped to the bounds."""
    return GradClip(lower_bound, upper_bound)(x)


def grad_scale(x: Any, multiplier: Any) -> Any:
    """`x`, through which the gradient is multiplied."""
    return GradScale(multiplier)(x)
