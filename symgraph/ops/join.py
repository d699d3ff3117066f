"""Joining tensors along an axis, and splitting them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph import dim
from symgraph.graph.basic import Apply, Variable
from symgraph.graph.op import Op
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.alloc import zeros_like
from symgraph.ops.autodiff.markers import disconnected, is_disconnected
from symgraph.ops.elemwise import normalize_axis, output
from symgraph.ops.math import add, cast
from symgraph.ops.shape import MakeVector, Shape_i, SizedOp, as_shape_vector, shape_padaxis
from symgraph.ops.type import as_tensor_variable, constant, upcast


class Join(Op):
    """`join(axis, *tensors)`. The axis is a constant."""

    __props__ = ()

    def __init__(self, view: int = -1) -> None:
        """`view` is accepted and ignored: buffers are assigned by the linker."""

    def make_node(self, axis: Any, *tensors: Any) -> Apply:
        parts = [as_tensor_variable(x) for x in tensors]
        if not parts:
            raise ValueError(f"{self}: there is nothing to join.")
        if len({x.ndim for x in parts}) > 1 or not parts[0].ndim:
            raise TypeError(f"{self}: expected tensors of one rank, at least 1; got ranks {[x.ndim for x in parts]}.")
        axis, dtype = normalize_axis(axis, parts[0].ndim), upcast(*{x.dtype for x in parts})
        pattern = list(map(any, zip(*(x.broadcastable for x in parts), strict=True)))
        pattern[axis] &= len(parts) == 1
        return Apply(self, [constant(axis), *(cast(x, dtype) for x in parts)], [output(dtype, pattern)])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = np.concatenate(inputs[1:], int(inputs[0]))

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        axis = int(node.inputs[0].data)
        return [[add(*(s[k] for s in shapes[1:])) if k == axis else size for k, size in enumerate(shapes[1])]]

    def size_inputs(self, node: Apply) -> Sequence[int]:
        return (0,)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[k > 0] for k in range(len(node.inputs))]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        axis, *parts = inputs
        sizes = [Shape_i(int(axis.data))(x) for x in parts]
        return [disconnected(), *Split(len(parts))(output_grads[0], axis, sizes, return_list=True)]

    def is_size_arithmetic(self, node: Apply) -> bool:
        return node.outputs[0].type.ndim == 1

    def as_sizes(self, node: Apply, inputs: Any) -> Any:
        return [size for part in inputs[1:] for size in part]

    def lower_to(self, ctx: Lowering, node: Apply, _: None, *parts: View) -> View:
        axis, shape = int(node.inputs[0].data), list(parts[0].shape)
        message = f"shapes {{}} and {{}} may differ only on axis {axis}."
        for part in parts[1:]:
            for k, size in enumerate(part.shape):
                shape[k] = (
                    shape[k] + size if k == axis else ctx.same(shape[k], size, message, parts[0].shape, part.shape)
                )
        out, start = ctx.empty(shape, parts[0].dtype), 0
        for part in parts:
            ctx.assign(out.narrow(axis, start, part.shape[axis]), part)
            start = start + part.shape[axis]  # type: ignore[assignment]
        return out


join = Join()


class Split(SizedOp):
    """`Split(n)(x, axis, sizes)` cuts `x` into n parts."""

    __props__ = ("len_splits",)
    MISFIT = "the sizes {} must not be negative, and must add up to {}."

    def __init__(self, len_splits: int) -> None:
        self.len_splits = int(len_splits)

    def make_node(self, x: Any, axis: Any, splits: Any) -> Apply:
        x = as_tensor_variable(x)
        axis = normalize_axis(axis, x.ndim)
        pattern = [one and k != axis for k, one in enumerate(x.broadcastable)]
        outputs = [output(x.dtype, pattern) for _ in range(self.len_splits)]
        return Apply(self, [x, constant(axis), as_shape_vector(splits, self)], outputs)

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        x, axis, sizes = inputs[0], int(inputs[1]), inputs[2]
        if len(sizes) != self.len_splits or (sizes < 0).any() or sizes.sum() != x.shape[axis]:
            raise ValueError(self.MISFIT.format(tuple(sizes.tolist()), x.shape[axis]))
        for cell, part in zip(output_storage, np.split(x, np.cumsum(sizes)[:-1], axis), strict=True):
            cell[0] = part

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        grads = [zeros_like(out) if is_disconnected(g) else g for out, g in zip(outputs, output_grads, strict=True)]
        return self.with_sizes([join(inputs[1], *grads)], inputs)

    def lower_to(self, ctx: Lowering, node: Apply, x: View, *_: None) -> list[View]:
        axis, sizes = int(node.inputs[1].data), ctx.sizes(node.inputs[2], self.len_splits)
        for holds in (dim.equal(sum(sizes), x.shape[axis]), *(dim.at_most(0, size) for size in sizes)):
            ctx.require(holds, self.MISFIT, sizes, x.shape[axis])
        parts, start = [], 0
        for size in sizes:
            parts.append(x.narrow(axis, start, dim.maximum(size, 0)))
            start = start + size  # type: ignore[assignment]
        return parts


def split(x: Any, splits_size: Any, n_splits: int, axis: int = 0) -> Any:
    """Cut `x` along `axis` into `n_splits` parts of the given sizes."""
    return Split(n_splits)(x, axis, splits_size)


def concatenate(tensor_list: Sequence[Any], axis: int = 0) -> Any:
    """Join tensors along an axis that they have."""
    if not isinstance(tensor_list, list | tuple):
        raise TypeError(f"concatenate: expected a list or tuple of tensors, not {tensor_list!r}.")
    return join(axis, *tensor_list)


def stack(*tensors: Any, **options: Any) -> Any:
    """Join tensors along a new axis: `stack([a, b], axis=0)`, or `stack(a, b)`."""
    axis = options.pop("axis", 0)
    tensors = (options.pop("tensors"),) if "tensors" in options else tensors
    if options or not tensors:
        raise TypeError(f"stack: expected tensors and an axis, got {len(tensors)} tensors and {sorted(options)}.")
    if isinstance(tensors[0], list | tuple) and (
        len(tensors) == 1 or (len(tensors) == 2 and isinstance(tensors[1], int))
    ):
        tensors, axis = tuple(tensors[0]), tensors[1] if len(tensors) == 2 else axis
    parts = [as_tensor_variable(x) for x in tensors]
    if parts and not any(x.ndim for x in parts):
        normalize_axis(axis, 1)
        return MakeVector(upcast(*{x.dtype for x in parts}))(*parts)
    return join(axis, *(shape_padaxis(x, axis) for x in parts))


def stacklists(arg: Any) -> Any:
    """A tensor from nested lists of tensors."""
    return stack([stacklists(item) for item in arg]) if isinstance(arg, list | tuple) else arg


def horizontal_stack(*matrices: Variable) -> Any:
    """Join matrices side by side."""
    return join(1, *matrices)


def vertical_stack(*matrices: Variable) -> Any:
    """Join matrices one below another."""
    return join(0, *matrices)
