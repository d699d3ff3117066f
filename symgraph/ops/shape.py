"""Ops that read or change shapes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from symgraph import dim
from symgraph.graph.basic import Apply, Variable
from symgraph.graph.op import Op
from symgraph.kernel.expr import index, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.elemwise import normalize_axes, normalize_axis, output, pad_left
from symgraph.ops.math import cast
from symgraph.ops.static import get_vector_length, static_elements
from symgraph.ops.type import as_tensor_variable, constant, integer_dtypes


class SizedOp(Op):
    """An op whose inputs from `first_size` on are sizes: they stay on the host and have no gradient."""

    first_size = 1

    def size_inputs(self, node: Apply) -> Sequence[int]:
        return range(self.first_size, len(node.inputs))

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[k < self.first_size] * len(node.outputs) for k in range(len(node.inputs))]

    def with_sizes(self, grads: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
        return [*grads, *(disconnected() for _ in inputs[self.first_size :])]


def as_size(value: Any, op: Any) -> Any:
    """An integer scalar variable."""
    size = constant(value, dtype="int64") if isinstance(value, int | np.integer) else as_tensor_variable(value)
    if size.dtype not in integer_dtypes or size.ndim:
        raise TypeError(f"{op}: a size must be an integer scalar, but {value} is a {size.type}.")
    return size


def as_sizes(shape: Any, op: Any) -> list[Any]:
    """A shape, given as a size, a sequence of them or a vector of known length, as integer scalars."""
    if isinstance(shape, Variable) and shape.type.ndim == 1:
        shape = [shape[k] for k in range(get_vector_length(shape))]
    return [
        as_size(size, op) for size in (shape if not isinstance(shape, Variable) and np.iterable(shape) else [shape])
    ]


def is_one(size: Any) -> bool:
    return static_elements(size) == [1]


class ShapeReader(Op):
    """Reads metadata only, so its input may be on any device and need never be computed."""

    reads_shape_only = True

    def _input(self, x: Any) -> Any:
        return x if isinstance(x, Variable) and hasattr(x.type, "ndim") else as_tensor_variable(x)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False]]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return [disconnected()]

    def lowers(self, node: Apply, device: Any) -> bool:
        return getattr(node.inputs[0].type, "dense", False)

    def is_size_arithmetic(self, node: Apply) -> bool:
        return self.lowers(node, None)


class Shape(ShapeReader):
    """The shape of a tensor, as an int64 vector."""

    __props__ = ()

    def make_node(self, x: Any) -> Apply:
        return Apply(self, [self._input(x)], [output("int64", [False])])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = np.array(np.shape(inputs[0]), "int64")

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [[node.inputs[0].type.ndim]]

    def as_sizes(self, node: Apply, inputs: Any) -> Any:
        return inputs[0]

    def lower(self, ctx: Lowering, node: Apply, x: View) -> View:
        return _vector(ctx, [index(size) for size in x.shape], "int64")


class Shape_i(ShapeReader):
    """The size of axis `i`, as an int64 scalar."""

    __props__ = ("i",)

    def __init__(self, i: int) -> None:
        self.i = int(i)

    def __str__(self) -> str:
        return f"Shape_i{{{self.i}}}"

    def make_node(self, x: Any) -> Apply:
        x = self._input(x)
        if not 0 <= self.i < x.type.ndim:
            raise TypeError(f"{self}: {x} has only {x.type.ndim} dimensions.")
        return Apply(self, [x], [output("int64", [])])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = np.array(np.shape(inputs[0])[self.i], "int64")

    def as_sizes(self, node: Apply, inputs: Any) -> Any:
        return [inputs[0][self.i]]

    def lower(self, ctx: Lowering, node: Apply, x: View) -> View:
        return ctx.map((), lambda: index(x.shape[self.i]))


shape = Shape()


def _vector(ctx: Lowering, elements: Sequence[Any], dtype: str) -> View:
    if not elements:
        return ctx.full([0], 0, dtype)
    pairs = list(enumerate(elements))
    return ctx.map(
        [len(pairs)], lambda i: reduce(lambda rest, pair: where(i.eq(pair[0]), pair[1], rest), pairs[1:], elements[0])
    )


class MakeVector(Op):
    """Pack scalars into a vector."""

    __props__ = ("dtype",)

    def __init__(self, dtype: str = "int64") -> None:
        self.dtype = dtype

    def make_node(self, *scalars: Any) -> Apply:
        inputs = [cast(value, self.dtype) for value in scalars]
        if any(x.ndim for x in inputs):
            raise TypeError(f"{self}: expected scalars, got ranks {[x.ndim for x in inputs]}.")
        return Apply(self, inputs, [output(self.dtype, [len(inputs) == 1])])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = np.array(inputs, self.dtype)

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [[len(node.inputs)]]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return [output_grads[0][k] for k in range(len(inputs))]

    def is_size_arithmetic(self, node: Apply) -> bool:
        return True

    def as_sizes(self, node: Apply, inputs: Any) -> Any:
        return [value for [value] in inputs]

    def lower(self, ctx: Lowering, node: Apply, *scalars: View) -> View:
        if len(scalars) <= 16:
            return _vector(ctx, [x[()] for x in scalars], self.dtype)
        out = ctx.empty([len(scalars)], self.dtype)
        for k, x in enumerate(scalars):
            ctx.assign(out.pick(0, k), x)
        return out


make_vector = MakeVector()


def as_shape_vector(value: Any, op: Any) -> Any:
    if isinstance(value, Variable) and value.type.ndim == 1:
        if value.type.dtype not in integer_dtypes:
            raise TypeError(f"{op}: a shape must be of integers, not {value.type.dtype}.")
        return as_tensor_variable(value)
    return make_vector(*as_sizes(value, op))


class Reshape(SizedOp):
    """The same elements in C order, in a shape of rank `ndim`. One size may be -1."""

    __props__ = ("ndim",)

    def __init__(self, ndim: int, name: str | None = None) -> None:
        self.ndim = int(ndim)

    def make_node(self, x: Any, new_shape: Any) -> Apply:
        x, new_shape = as_tensor_variable(x), as_shape_vector(new_shape, self)
        known = static_elements(new_shape) or [None] * self.ndim
        if len(known) != self.ndim:
            raise ValueError(f"{self}: the new shape has {len(known)} sizes.")
        return Apply(self, [x, new_shape], [output(x.dtype, [size == 1 for size in known])])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        if len(inputs[1]) != self.ndim or any(inputs[1] < -1):
            raise ValueError(f"cannot reshape to {inputs[1].tolist()}.")
        output_storage[0][0] = np.reshape(inputs[0], inputs[1])

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return self.with_sizes([reshape(output_grads[0], shape(inputs[0]), inputs[0].ndim)], inputs)

    def lower(self, ctx: Lowering, node: Apply, x: View, _: None) -> View:
        asked, total = ctx.sizes(node.inputs[1], self.ndim), dim.product(x.shape)
        unknown = [dim.less(size, 0) for size in asked]
        known = dim.product(
            dim.select(flag, 1, dim.maximum(size, 0)) for flag, size in zip(unknown, asked, strict=True)
        )
        rest = 0 if known == 0 else total // known
        sizes = [dim.select(flag, rest, dim.maximum(size, 0)) for flag, size in zip(unknown, asked, strict=True)]
        valid = dim.product(dim.at_most(-1, size) for size in asked) * dim.at_most(sum(unknown), dim.less(0, known))
        message = "cannot reshape an array of shape {} to {}."
        ctx.require(valid * dim.equal(dim.product(sizes), total), message, x.shape, asked)
        return ctx.reshape(x, [ctx.facts.find(size) for size in sizes])


def reshape(x: Any, newshape: Any, ndim: int | None = None) -> Any:
    """`x` in another shape. `ndim` is needed only when the shape is a vector of unknown length."""
    newshape = as_shape_vector(newshape, "reshape")
    if ndim is None:
        try:
            ndim = get_vector_length(newshape)
        except ValueError:
            raise ValueError(f"reshape: the length of {newshape} is not known, so pass ndim.") from None
    return Reshape(ndim)(x, newshape)


def flatten(x: Any, ndim: int | None = None, outdim: int | None = None) -> Any:
    """Keep the first `ndim` - 1 axes, and join the rest into one."""
    x, ndim = as_tensor_variable(x), next((n for n in (ndim, outdim) if n is not None), 1)
    if not 1 <= ndim <= max(x.ndim, 1):
        raise ValueError(f"flatten: ndim must be from 1 to {max(x.ndim, 1)}, not {ndim}.")
    if ndim == x.ndim:
        return x
    sizes = [Shape_i(k)(x) for k in range(x.ndim)]
    last = reduce(lambda a, b: a * b, sizes[ndim - 1 :]) if sizes else 1
    pattern = (*x.broadcastable[: ndim - 1], all(x.broadcastable[ndim - 1 :]))
    return patternbroadcast(reshape(x, [*sizes[: ndim - 1], last]), pattern)


class Rebroadcast(Op):
    """Change which axes are broadcastable, given as (axis, flag) pairs. One that becomes so must have size 1."""

    __props__ = ("axis",)
    repeats_input = 0

    def __init__(self, *axis: tuple[int, bool]) -> None:
        self.axis = tuple(sorted((int(k), bool(flag)) for k, flag in axis))

    def make_node(self, x: Any) -> Apply:
        x, flags = as_tensor_variable(x), dict(self.axis)
        normalize_axes(list(flags), x.ndim)
        return Apply(self, [x], [output(x.dtype, [flags.get(k, one) for k, one in enumerate(x.broadcastable)])])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        for axis, flag in self.axis:
            if flag and inputs[0].shape[axis] != 1:
                raise ValueError(
                    f"axis {axis} is broadcastable, so must have size 1, but the shape is {inputs[0].shape}."
                )
        output_storage[0][0] = inputs[0]

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return [patternbroadcast(output_grads[0], inputs[0].broadcastable)]

    def lower(self, ctx: Lowering, node: Apply, x: View) -> View:
        return x  # the linker holds every output to its type


def patternbroadcast(x: Any, broadcastable: Sequence[Any]) -> Any:
    """`x` with exactly these axes broadcastable."""
    x = as_tensor_variable(x)
    if len(broadcastable) != x.ndim:
        raise ValueError(f"patternbroadcast: {x} has {x.ndim} dimensions, but the pattern is {broadcastable}.")
    changes = [(k, bool(flag)) for k, flag in enumerate(broadcastable) if bool(flag) != x.broadcastable[k]]
    return Rebroadcast(*changes)(x) if changes else x


def _mark(x: Any, axes: Sequence[int], flag: bool) -> Any:
    x = as_tensor_variable(x)
    chosen = normalize_axes(axes, x.ndim)
    return patternbroadcast(x, [flag if k in chosen else one for k, one in enumerate(x.broadcastable)])


def addbroadcast(x: Any, *axes: int) -> Any:
    """Declare `axes`, which must have size 1, broadcastable."""
    return _mark(x, axes, True)


def unbroadcast(x: Any, *axes: int) -> Any:
    """Declare `axes` not broadcastable."""
    return _mark(x, axes, False)


class SpecifyShape(SizedOp):
    """Pass a tensor through, after checking its shape."""

    __props__ = ()

    def make_node(self, x: Any, expected: Any) -> Apply:
        x = as_tensor_variable(x)
        return Apply(self, [x, as_shape_vector(expected, self)], [x.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        if inputs[0].shape != tuple(inputs[1]):
            raise AssertionError(f"expected shape {tuple(inputs[1].tolist())}, got {inputs[0].shape}.")
        output_storage[0][0] = inputs[0]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return self.with_sizes(output_grads, inputs)

    def lower(self, ctx: Lowering, node: Apply, x: View, _: None) -> View:
        expected = ctx.sizes(node.inputs[1], x.ndim)
        for got, size in zip(x.shape, expected, strict=True):
            ctx.same(got, size, "expected shape {}, got {}.", expected, x.shape, kind=AssertionError)
        return x


specify_shape = SpecifyShape()


class Assert(Op):
    """Pass the first input through, and raise `exception` unless all the other inputs, scalars, are true."""

    __props__ = ("msg", "exception")

    def __init__(self, msg: str = "an assertion failed.", exception: type[Exception] = AssertionError) -> None:
        self.msg, self.exception = msg, exception

    def __str__(self) -> str:
        return type(self).__name__

    def make_node(self, value: Any, *conditions: Any) -> Apply:
        inputs = [as_tensor_variable(x) for x in (value, *conditions)]
        if any(x.ndim for x in inputs[1:]):
            raise TypeError(f"{self}: conditions must be scalars, not of ranks {[x.ndim for x in inputs[1:]]}.")
        return Apply(self, inputs, [inputs[0].type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        if not all(inputs[1:]):
            raise self.exception(self.msg)
        output_storage[0][0] = inputs[0]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[k == 0] for k in range(len(node.inputs))]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return [output_grads[0], *(disconnected() for _ in inputs[1:])]

    def lower(self, ctx: Lowering, node: Apply, value: View, *conditions: View) -> View:
        for condition in conditions:
            with ctx.kernel(()) as k:
                k.check(condition[()].cast("bool"), self.exception, self.msg.replace("{", "{{").replace("}", "}}"))
        return value


def transpose(x: Any, axes: Sequence[int] | None = None) -> Any:
    """`x` with its axes reversed, or in the order `axes`."""
    x = as_tensor_variable(x)
    if axes is not None and len(axes) != x.ndim:
        raise ValueError(f"transpose: {x} has {x.ndim} dimensions, but the axes are {tuple(axes)}.")
    return x.dimshuffle(range(x.ndim - 1, -1, -1) if axes is None else axes)


def swapaxes(y: Any, axis1: int, axis2: int) -> Any:
    """`y` with two axes exchanged."""
    y = as_tensor_variable(y)
    a, b = normalize_axis(axis1, y.ndim), normalize_axis(axis2, y.ndim)
    return y.dimshuffle([{a: b, b: a}.get(k, k) for k in range(y.ndim)])


def squeeze(x: Any) -> Any:
    """`x` without its broadcastable axes."""
    x = as_tensor_variable(x)
    return x.dimshuffle([k for k, one in enumerate(x.broadcastable) if not one])


def shape_padleft(t: Any, n_ones: int = 1) -> Any:
    """`t` with leading broadcastable axes."""
    t = as_tensor_variable(t)
    return pad_left(t, t.ndim + n_ones)


def shape_padright(t: Any, n_ones: int = 1) -> Any:
    """`t` with trailing broadcastable axes."""
    t = as_tensor_variable(t)
    return t.dimshuffle([*range(t.ndim), *["x"] * n_ones])


def shape_padaxis(t: Any, axis: int) -> Any:
    """`t` with a broadcastable axis at position `axis` of the result."""
    t = as_tensor_variable(t)
    axis = normalize_axis(axis, t.ndim + 1)
    return t.dimshuffle([*range(axis), "x", *range(axis, t.ndim)])
