"""Checks on arguments. Each error gives the layout that was expected."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.graph.basic import Apply, Constant, Variable
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.math import cast
from symgraph.ops.scalar import real_floating
from symgraph.ops.shape import SizedOp, as_sizes
from symgraph.ops.type import as_tensor_variable

Anchors = tuple[tuple[float, float], ...]


def as_floats(caller: str, name: str, value: Any, layout: str) -> Any:
    """`value` as a float tensor with an axis for each item of `layout`, which reads like "(N, C, H, W)"."""
    x, rank = as_tensor_variable(value), layout.count(",") + 1
    if x.ndim != rank:
        raise TypeError(f"{caller}: {name} must have shape {layout}, but it has {x.ndim} dimensions.")
    if "complex" in x.dtype:
        raise TypeError(f"{caller}: {name} must be real, not {x.dtype}.")
    return cast(x, real_floating(x.dtype)[1])


def promote(*tensors: Any) -> list[Any]:
    dtype = real_floating(*(x.dtype for x in tensors))[1]
    return [cast(x, dtype) for x in tensors]


def as_pair(caller: str, name: str, value: Any) -> list[Any]:
    sizes = as_sizes(value, caller)
    if len(sizes) != 2:
        raise ValueError(f"{caller}: {name} must be (rows, columns), not {value}.")
    return sizes


def as_number(caller: str, name: str, value: Any) -> float:
    number = np.asarray(value.data if isinstance(value, Constant) else None if isinstance(value, Variable) else value)
    if number.ndim or number.dtype.kind not in "biuf":
        raise TypeError(f"{caller}: {name} must be a number known when the graph is built, not {value!r}.")
    if np.isnan(number):
        raise ValueError(f"{caller}: {name} is NaN.")
    return float(number)


def as_anchors(caller: str, anchors: Any) -> Anchors:
    expected = f"{caller}: anchors must have shape (A, 2), a positive width and height for each"
    try:
        sizes = np.array(anchors.data if isinstance(anchors, Constant) else anchors, "float64")
    except (TypeError, ValueError):
        raise TypeError(f"{expected}, known when the graph is built; got {anchors!r}.") from None
    if sizes.ndim != 2 or sizes.shape[1] != 2 or not sizes.size or not np.all(np.isfinite(sizes) & (sizes > 0)):
        raise ValueError(f"{expected}; got {sizes.tolist()}.")
    return tuple((width, height) for width, height in sizes.tolist())


class Immediately:
    """A Lowering's checks on sizes, made at once, so that `perform` and `lower` can share theirs."""

    @staticmethod
    def require(holds: Any, message: str, *values: Any) -> None:
        if not holds:
            raise ValueError(message.format(*values))

    @staticmethod
    def same(a: int, b: int, message: str, *values: Any) -> int:
        Immediately.require(a == b, message, *values)
        return a


def require_like(ctx: Any, gradient: Any, result: Any) -> None:
    """Require the shape of a gradient, which the user may have given, to be that of its result."""
    for got, wanted in zip(gradient, result, strict=True):
        ctx.same(got, wanted, "the gradient of a result of shape {} has shape {}.", tuple(result), gradient)


class CheckLayout(SizedOp):
    """`x` itself, provided that a condition on its sizes holds. It guards the functions that are not ops."""

    __props__ = ("expected",)

    def __init__(self, expected: str) -> None:
        self.expected, self.message = expected, expected + ", not {}."

    def __str__(self) -> str:
        return "CheckLayout"

    def make_node(self, x: Any, holds: Any) -> Apply:
        x = as_tensor_variable(x)
        return Apply(self, [x, as_tensor_variable(holds)], [x.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        Immediately.require(inputs[1], self.message, inputs[0].shape)
        output_storage[0][0] = inputs[0].copy()

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes[:1]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return self.with_sizes(output_grads, inputs)

    def lower_to(self, ctx: Lowering, node: Apply, x: View, _: None) -> View:
        ctx.require(ctx.size(node.inputs[1]), self.message, x.shape)
        return x
