"""Checks on arguments. Each error gives the layout that was expected."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from symgraph.dim import Dims, Require, Shapes
from symgraph.dtype import widened
from symgraph.graph.basic import Constant, Variable
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.math import cast
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.scalar import real_floating
from symgraph.ops.shape import SizedOp, as_sizes
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage
from symgraph.ops.type import as_tensor_variable

Anchors: TypeAlias = tuple[tuple[float, float], ...]  # a width and a height for each


def as_floats(caller: str, name: str, value: TensorLike, layout: str) -> Tensor:
    """`value` as a float tensor with an axis for each item of `layout`, which reads like "(N, C, H, W)"."""
    x = as_tensor_variable(value)
    if x.ndim != len(layout.split(",")):
        raise TypeError(f"{caller}: {name} must have shape {layout}, but it has {x.ndim} dimensions.")
    if x.type.element.is_complex:
        raise TypeError(f"{caller}: {name} must be real, not {x.dtype}.")
    [x] = promote(x)
    return x


def promote(*values: TensorLike) -> list[Tensor]:
    """The values as tensors of one float dtype."""
    tensors = [as_tensor_variable(value) for value in values]
    _, dtype = real_floating(*(x.dtype for x in tensors))
    return [cast(x, dtype) for x in tensors]


def as_pair(caller: str, name: str, value: TensorLike) -> list[Tensor]:
    """A number of rows and a number of columns."""
    sizes = as_sizes(value, caller)
    if len(sizes) != 2:
        raise ValueError(f"{caller}: {name} must be (rows, columns), not {value}.")
    return sizes


def as_number(caller: str, name: str, value: TensorLike) -> float:
    """A real number, other than NaN, that is known as the graph is built."""
    given = value.data if isinstance(value, Constant) else value
    number = None if isinstance(given, Variable) else widened(given)
    if number is None or number.ndim or not np.can_cast(number.dtype, np.longdouble):
        raise TypeError(f"{caller}: {name} must be a number known when the graph is built, not {value!r}.")
    if np.isnan(number):
        raise ValueError(f"{caller}: {name} is NaN.")
    return float(number)


def as_anchors(caller: str, anchors: TensorLike) -> Anchors:
    expected = f"{caller}: anchors must have shape (A, 2), a positive width and height for each"
    try:
        sizes = np.array(anchors.data if isinstance(anchors, Constant) else anchors, "float64")
    except (TypeError, ValueError):
        raise TypeError(f"{expected}, known when the graph is built; got {anchors!r}.") from None
    are_pairs = sizes.ndim == 2 and sizes.shape[1] == 2 and len(sizes) > 0
    if not (are_pairs and np.all(np.isfinite(sizes) & (sizes > 0))):
        raise ValueError(f"{expected}; got {sizes.tolist()}.")
    return tuple((width, height) for width, height in sizes.tolist())


def require_like(require: Require, gradient: Dims, result: Dims) -> None:
    """Require the shape of a gradient, which the user may have given, to be that of its result."""
    for got, wanted in zip(gradient, result, strict=True):
        require.same(got, wanted, "the gradient of a result of shape {} has shape {}.", result, gradient)


class CheckLayout(SizedOp):
    """`x` itself, provided that a condition on its sizes holds. It guards the functions that are not ops.

    A condition that is one comparison is decided as the graph is built, if the sizes are known by then.
    """

    __props__ = ("expected",)

    def __init__(self, expected: str) -> None:
        self.expected = expected
        self.message = expected + ", not {}."

    def __str__(self) -> str:
        return "CheckLayout"

    def make_node(self, x: TensorLike, holds: TensorLike) -> Node:
        x = as_tensor_variable(x)
        return self.apply_to([x, as_tensor_variable(holds)], x.dtype)

    def shapes(self, require: Require, x: Dims, _: Dims) -> Shapes:
        require(require.size(1), self.message, x)
        return [x]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = inputs[0].copy()

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return self.with_sizes(output_grads, inputs)

    def lower_to(self, ctx: Lowering, node: Node, x: View, _: None) -> View:
        return x
