"""Joining tensors along an axis, and splitting them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symgraph import dim
from symgraph.dim import Dim, Dims, Require, Shapes
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.alloc import zeros_like
from symgraph.ops.autodiff.markers import disconnected, is_disconnected
from symgraph.ops.elemwise import as_int, normalize_axis
from symgraph.ops.math import cast
from symgraph.ops.methods import Integer, Tensor, TensorLike, Tensors
from symgraph.ops.shape import MakeVector, Shape_i, SizedOp, as_shape_vector, shape_padaxis
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage, TensorOp
from symgraph.ops.type import as_tensor_variable, constant, upcast


def _axis(require: Require, position: int) -> int:
    """The constant axis that is the input at `position`."""
    axis = require.size(position)
    assert isinstance(axis, int), axis
    return axis


class Join(TensorOp):
    """`join(axis, *tensors)`. The axis is a constant."""

    __props__ = ()

    def __init__(self, view: int = -1) -> None:
        """`view` is accepted and ignored: buffers are assigned by the linker."""

    def make_node(self, axis: Integer, *tensors: TensorLike) -> Node:
        parts = [as_tensor_variable(x) for x in tensors]
        if not parts:
            raise ValueError(f"{self}: there is nothing to join.")
        ranks = [x.ndim for x in parts]
        if len(set(ranks)) > 1 or not ranks[0]:
            raise TypeError(f"{self}: expected tensors of one rank, at least 1; got ranks {ranks}.")
        axis = normalize_axis(axis, ranks[0])
        dtype = upcast(*{x.dtype for x in parts})
        # The other axes must be of one size in all parts, so one part is enough to make an axis broadcastable.
        ones = {k: True for x in parts for k, one in enumerate(x.broadcastable) if one and k != axis}
        return self.apply_to([constant(axis), *(cast(x, dtype) for x in parts)], dtype, broadcastable=ones)

    def shapes(self, require: Require, _: Dims, first: Dims, *others: Dims) -> Shapes:
        axis = _axis(require, 0)
        message = f"shapes {{}} and {{}} may differ only on axis {axis}."
        shape = list(first)
        for part in others:
            for k, size in enumerate(part):
                if k == axis:
                    shape[k] = shape[k] + size
                else:
                    shape[k] = require.same(shape[k], size, message, first, part)
        return [shape]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = np.concatenate(inputs[1:], int(inputs[0]))

    def size_inputs(self, node: Node) -> Sequence[int]:
        return (0,)

    def connection_pattern(self, node: Node) -> list[list[bool]]:
        return [[k > 0] for k in range(len(node.inputs))]

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        axis, *parts = inputs
        length = Shape_i(as_int(axis, "An axis"))
        return [disconnected(), *Split(len(parts)).results(output_grads[0], axis, [length(x) for x in parts])]

    def is_size_arithmetic(self, node: Node) -> bool:
        return node.outputs[0].type.ndim == 1

    def as_sizes(self, node: Node, inputs: Sequence[Sequence[Dim]]) -> Sequence[Dim]:
        return [size for part in inputs[1:] for size in part]

    def lower_to(self, ctx: Lowering, node: Node, _: None, *parts: View) -> View:
        axis = _axis(ctx.rule, 0)
        out = ctx.empty(ctx.shapes[0], parts[0].dtype)
        start: Dim = 0
        for part in parts:
            ctx.assign(out.narrow(axis, start, part.shape[axis]), part)
            start = start + part.shape[axis]
        return out


join = Join()


class Split(SizedOp):
    """`Split(n)(x, axis, sizes)` cuts `x` into n parts."""

    __props__ = ("len_splits",)
    MISFIT = "the sizes {} must not be negative, and must add up to {}."

    def __init__(self, len_splits: int) -> None:
        self.len_splits = int(len_splits)

    def make_node(self, x: TensorLike, axis: Integer, splits: TensorLike) -> Node:
        x = as_tensor_variable(x)
        axis = normalize_axis(axis, x.ndim)
        inputs = [x, constant(axis), as_shape_vector(splits, self)]
        return self.apply_to(inputs, *[x.dtype] * self.len_splits, broadcastable={axis: False})

    def shapes(self, require: Require, x: Dims, *_: Dims) -> Shapes:
        axis = _axis(require, 1)
        sizes = require.sizes(2, self.len_splits)
        fits = dim.equal(sum(sizes), x[axis]) * dim.product(dim.at_most(0, size) for size in sizes)
        require(fits, self.MISFIT, sizes, x[axis])
        return [[*x[:axis], dim.maximum(size, 0), *x[axis + 1 :]] for size in sizes]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        x, axis, sizes = inputs
        parts = np.split(x, np.cumsum(sizes)[:-1], int(axis))
        for cell, part in zip(output_storage, parts, strict=True):
            cell[0] = part

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        grads = [zeros_like(out) if is_disconnected(g) else g for out, g in zip(outputs, output_grads, strict=True)]
        return self.with_sizes([join(inputs[1], *grads)], inputs)

    def lower_to(self, ctx: Lowering, node: Node, x: View, *_: None) -> list[View]:
        axis = _axis(ctx.rule, 1)
        parts = []
        start: Dim = 0
        for shape in ctx.shapes:
            parts.append(x.narrow(axis, start, shape[axis]))
            start = start + shape[axis]
        return parts


def split(x: TensorLike, splits_size: TensorLike, n_splits: int, axis: Integer = 0) -> Tensor | list[Tensor]:
    """Cut `x` along `axis` into `n_splits` parts of the given sizes. A single part does not come in a list."""
    parts = Split(n_splits).results(x, axis, splits_size)
    return parts[0] if len(parts) == 1 else parts


def concatenate(tensor_list: Sequence[TensorLike], axis: Integer = 0) -> Tensor:
    """Join tensors along an axis that they have."""
    if not isinstance(tensor_list, list | tuple):
        raise TypeError(f"concatenate: expected a list or tuple of tensors, not {tensor_list!r}.")
    return join(axis, *tensor_list)


def stack(*tensors: TensorLike, **options: TensorLike) -> Tensor:
    """Join tensors along a new axis: `stack([a, b], axis=0)`, or `stack(a, b)`."""
    axis = options.pop("axis", 0)
    if "tensors" in options:
        tensors = (options.pop("tensors"),)
    if options or not tensors:
        raise TypeError(f"stack: expected tensors and an axis, got {len(tensors)} tensors and {sorted(options)}.")
    first, *rest = tensors
    if isinstance(first, list | tuple):
        if not rest:
            tensors = tuple(first)
        elif len(rest) == 1 and isinstance(rest[0], int):
            tensors = tuple(first)
            axis = rest[0]
    parts = [as_tensor_variable(x) for x in tensors]
    number = as_int(axis, "An axis")
    if parts and not any(x.ndim for x in parts):
        normalize_axis(number, 1)
        return MakeVector(upcast(*{x.dtype for x in parts}))(*parts)
    return join(number, *(shape_padaxis(x, number) for x in parts))


def stacklists(arg: TensorLike) -> TensorLike:
    """A tensor from nested lists of tensors. Anything else comes back as it is."""
    return stack([stacklists(item) for item in arg]) if isinstance(arg, list | tuple) else arg


def horizontal_stack(*matrices: TensorLike) -> Tensor:
    """Join matrices side by side."""
    return join(1, *matrices)


def vertical_stack(*matrices: TensorLike) -> Tensor:
    """Join matrices one below another."""
    return join(0, *matrices)
