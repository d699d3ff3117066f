"""Joining tensors along an axis, and splitting them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symgraph import dim
from symgraph.dim import Dim, Dims, Require, Shapes
from symgraph.graph.basic import Constant
from symgraph.graph.batch import Batch
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.alloc import zeros_like
from symgraph.ops.autodiff.markers import disconnected, is_disconnected
from symgraph.ops.axis import as_axis, axis_flags, axis_in_stack, is_symbolic, length_along, size_of, with_length
from symgraph.ops.elemwise import as_int, normalize_axis
from symgraph.ops.math import cast, switch
from symgraph.ops.methods import Integer, Tensor, TensorLike, Tensors
from symgraph.ops.shape import MakeVector, Shape_i, SizedOp, as_int64, as_shape_vector, flatten, reshape, shape_padaxis
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage, TensorOp
from symgraph.ops.type import as_tensor_variable, upcast

MOST_INTERLEAVED = 8  # parts that one kernel stacks along the last axis


def _section(x: View, flags: Dims, start: Dim, length: Dim) -> View:
    """`length` elements of the flagged axis, from `start` on."""
    for axis, (flag, size) in enumerate(zip(flags, with_length(flags, x.shape, length), strict=True)):
        if flag != 0:
            x = x.narrow(axis, start * flag, size)
    return x


class Join(TensorOp):
    """`join(axis, *tensors)`. The axis may be symbolic."""

    __props__ = ()
    MISFIT = "shapes {} and {} may differ only on axis {}."
    takes_halves = True

    def __init__(self, view: int = -1) -> None:
        """`view` is accepted and ignored: buffers are assigned by the linker."""

    def make_node(self, axis: Integer, *tensors: TensorLike) -> Node:
        parts = [as_tensor_variable(x) for x in tensors]
        if not parts:
            raise ValueError(f"{self}: there is nothing to join.")
        ranks = [x.ndim for x in parts]
        if len(set(ranks)) > 1 or not ranks[0]:
            raise TypeError(f"{self}: expected tensors of one rank, at least 1; got ranks {ranks}.")
        axis = as_axis(axis, ranks[0])
        dtype = upcast(*{x.dtype for x in parts})
        ones = {}
        if isinstance(axis, Constant):
            # The other axes must be of one size in all parts, so one part is enough to make an axis broadcastable.
            ones = {k: True for x in parts for k, one in enumerate(x.broadcastable) if one and k != axis.data}
        return self.apply_to([axis, *(cast(x, dtype) for x in parts)], dtype, broadcastable=ones)

    def shapes(self, require: Require, _: Dims, first: Dims, *others: Dims) -> Shapes:
        flags = axis_flags(require, 0, len(first))
        axis = length_along(flags, range(len(first)))
        shape = list(first)
        for part in others:
            for k, (flag, size) in enumerate(zip(flags, part, strict=True)):
                if flag == 0:
                    shape[k] = require.same(shape[k], size, self.MISFIT, first, part, axis)
                else:
                    require(flag + dim.equal(first[k], size), self.MISFIT, first, part, axis)
                    shape[k] = shape[k] + size * flag
        return [shape]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = np.concatenate(inputs[1:], int(inputs[0]))

    def size_inputs(self, node: Node) -> Sequence[int]:
        return (0,)

    def connection_pattern(self, node: Node) -> list[list[bool]]:
        return [[k > 0] for k in range(len(node.inputs))]

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        axis, *parts = inputs
        lengths = [size_of(x, axis) for x in parts]
        return [disconnected(), *Split(len(parts)).results(output_grads[0], axis, lengths)]

    def is_size_arithmetic(self, node: Node) -> bool:
        return node.outputs[0].type.ndim == 1

    def as_sizes(self, node: Node, inputs: Sequence[Sequence[Dim]]) -> Sequence[Dim]:
        return [size for part in inputs[1:] for size in part]

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        axis = axis_in_stack(batch.inputs[0], node.out.ndim)
        return [self(axis, *[batch.stacked(position) for position in range(1, node.nin)])]

    def lower_to(self, ctx: Lowering, node: Node, _: None, *parts: View) -> View:
        flags = axis_flags(ctx.rule, 0, parts[0].ndim)
        out = ctx.empty(ctx.shapes[0], parts[0].dtype)
        sections = []
        start: Dim = 0
        for part in parts:
            length = length_along(flags, part.shape)
            sections.append(_section(out, flags, start, length))
            start = start + length
        if len(parts) <= MOST_INTERLEAVED and flags[-1] == 1 and all(part.shape[-1] == 1 for part in parts):
            with ctx.kernel(sections[0].shape) as k:  # one pass writes each cache line whole
                for section, part in zip(sections, parts, strict=True):
                    k.store(section, k.index, part[k.index])
        else:
            for section, part in zip(sections, parts, strict=True):
                ctx.assign(section, part)
        return out


join = Join()


class Split(SizedOp):
    """`Split(n)(x, axis, sizes)` cuts `x` into n parts. The axis may be symbolic."""

    __props__ = ("len_splits",)
    MISFIT = "the sizes {} must not be negative, and must add up to {}."
    takes_halves = True

    def __init__(self, len_splits: int) -> None:
        self.len_splits = int(len_splits)

    def make_node(self, x: TensorLike, axis: Integer, splits: TensorLike) -> Node:
        x = as_tensor_variable(x)
        axis = as_axis(axis, x.ndim)
        inputs = [x, axis, as_shape_vector(splits, self)]
        cut_axes = [int(axis.data)] if isinstance(axis, Constant) else range(x.ndim)
        return self.apply_to(inputs, *[x.dtype] * self.len_splits, broadcastable=dict.fromkeys(cut_axes, False))

    def shapes(self, require: Require, x: Dims, *_: Dims) -> Shapes:
        flags = axis_flags(require, 1, len(x))
        length = length_along(flags, x)
        sizes = require.sizes(2, self.len_splits)
        fits = dim.equal(sum(sizes), length) * dim.product(dim.at_most(0, size) for size in sizes)
        require(fits, self.MISFIT, sizes, length)
        return [with_length(flags, x, dim.maximum(size, 0)) for size in sizes]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        x, axis, sizes = inputs
        parts = np.split(x, np.cumsum(sizes)[:-1], int(axis))
        for cell, part in zip(output_storage, parts, strict=True):
            cell[0] = part

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        grads = [zeros_like(out) if is_disconnected(g) else g for out, g in zip(outputs, output_grads, strict=True)]
        return self.with_sizes([join(inputs[1], *grads)], inputs)

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        x, axis, sizes = batch.inputs
        return self.results(x, axis_in_stack(axis, x.ndim - 1), sizes)

    def lower_to(self, ctx: Lowering, node: Node, x: View, *_: None) -> list[View]:
        flags = axis_flags(ctx.rule, 1, x.ndim)
        parts = []
        start: Dim = 0
        for shape in ctx.shapes:
            length = length_along(flags, shape)
            parts.append(_section(x, flags, start, length))
            start = start + length
        return parts


def split(x: TensorLike, splits_size: TensorLike, n_splits: int, axis: Integer = 0) -> Tensor | list[Tensor]:
    """Cut `x` along `axis` into `n_splits` parts of the given sizes. A single part does not come in a list."""
    parts = Split(n_splits).results(x, axis, splits_size)
    return parts[0] if len(parts) == 1 else parts


def concatenate(tensor_list: Sequence[TensorLike], axis: Integer | None = 0) -> Tensor:
    """Join tensors along an axis that they have; with None, flattened."""
    if not isinstance(tensor_list, list | tuple):
        raise TypeError(f"concatenate: expected a list or tuple of tensors, not {tensor_list!r}.")
    return join(0, *map(flatten, tensor_list)) if axis is None else join(axis, *tensor_list)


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
        elif len(rest) == 1 and _may_be_axis(rest[0]):
            tensors = tuple(first)
            axis = rest[0]
    parts = [as_tensor_variable(x) for x in tensors]
    if parts and is_symbolic(axis):
        place = as_axis(axis, parts[0].ndim + 1)
        return join(place, *(_with_new_axis(x, place) for x in parts))
    number = as_int(axis, "An axis")
    if parts and not any(x.ndim for x in parts):
        normalize_axis(number, 1)
        return MakeVector(upcast(*{x.dtype for x in parts}))(*parts)
    return join(number, *(shape_padaxis(x, number) for x in parts))


def _may_be_axis(value: TensorLike) -> bool:
    return isinstance(value, int | np.integer) or (isinstance(value, Tensor) and not value.ndim)


def _with_new_axis(x: Tensor, axis: Tensor) -> Tensor:
    """`x` with an axis of size 1 at a symbolic position."""
    place = as_int64(axis) % (x.ndim + 1)
    sizes = [Shape_i(k)(x) for k in range(x.ndim)]
    pairs = zip([*sizes, 1], [1, *sizes], strict=True)
    return reshape(x, [switch(k < place, own, switch(k > place, moved, 1)) for k, (own, moved) in enumerate(pairs)])


def stacklists(arg: TensorLike) -> TensorLike:
    """A tensor from nested lists of tensors. Anything else comes back as it is."""
    return stack([stacklists(item) for item in arg]) if isinstance(arg, list | tuple) else arg


def horizontal_stack(*matrices: TensorLike) -> Tensor:
    """Join matrices side by side."""
    return join(1, *matrices)


def vertical_stack(*matrices: TensorLike) -> Tensor:
    """Join matrices one below another."""
    return join(0, *matrices)
