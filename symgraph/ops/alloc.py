"""Ops that make arrays from sizes."""

from __future__ import annotations

import numpy as np

from symgraph import dim, ops
from symgraph.dim import Dim, Dims, Require, Shapes
from symgraph.dtype import DTYPES, FLOAT64, convert
from symgraph.graph.batch import Batch
from symgraph.kernel.expr import along
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.elemwise import unbroadcast_gradient
from symgraph.ops.math import cast, ceil, eq, second
from symgraph.ops.methods import DTypeLike, Integer, Tensor, TensorLike, Tensors
from symgraph.ops.shape import Shape_i, SizedOp, as_int64, as_size, as_sizes
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage
from symgraph.ops.type import as_tensor_variable, constant, dtype_name, plain_value, upcast

NO_FIT = "a value of shape {} does not broadcast to {}."


def require_fit(require: Require, position: int, value: Dims, shape: Dims, exact: bool) -> list[Dim]:
    """Require the input at `position`, of shape `value`, to broadcast to `shape`. Return that, as well as is known.

    Any axis of length 1 is repeated, as in NumPy; but if the fit is `exact`, only a broadcastable one.
    """
    sizes = list(shape)
    extra = len(shape) - len(value)
    for axis, repeated in enumerate(require.broadcastable(position)):
        if repeated:
            continue
        size = shape[extra + axis]
        if exact:
            sizes[extra + axis] = require.same(size, value[axis], NO_FIT, value, shape)
        else:
            sizes[extra + axis] = require.stretches(value[axis], size, NO_FIT, value, shape)
    return sizes


def stretched(ctx: Lowering, array: View, shape: Dims) -> View:
    """`array` in `shape`, repeated along new leading axes and along each whose size turns out to be 1."""
    position = []
    for axis, size in enumerate(map(ctx.facts.find, array.shape), len(shape) - array.ndim):
        step = 1 if size != 1 and size == ctx.facts.find(shape[axis]) else is_nonzero(size - 1)
        position.append(along(axis).times(step))
    return array.reindex(shape, position)


def fitted_gradient(gradient: Tensor, value: Tensor, exact: bool) -> Tensor:
    """Sum `gradient` over the axes along which `value` was repeated, by the rule of `require_fit`."""
    total = unbroadcast_gradient(gradient, value)
    axes = zip(value.type.shape, value.broadcastable, strict=True)
    if exact or all(repeated or size not in (None, 1) for size, repeated in axes):
        return total
    return SumTo()(total, *[Shape_i(axis)(value) for axis in range(value.ndim)])


class Alloc(SizedOp):
    """`alloc(value, *shape)`: an array filled by broadcasting `value`.

    An `exact` one repeats only the axes that are broadcastable by type, like the elementwise fill that it stands for.
    """

    __props__: tuple[str, ...] = ("exact",)
    repeats_input = 0
    exact = False

    def __init__(self, exact: bool = False) -> None:
        self.exact = exact

    def __str__(self) -> str:
        return type(self).__name__

    def make_node(self, value: TensorLike, *shape: TensorLike) -> Node:
        value = as_tensor_variable(plain_value(value))
        sizes = [as_size(size, self) for size in shape]
        if value.ndim > len(sizes):
            raise TypeError(f"{self}: the value has {value.ndim} dimensions, but the shape only {len(sizes)}.")
        return self.apply_to([value, *sizes], value.dtype)

    def shapes(self, require: Require, value: Dims, *sizes: Dims) -> Shapes:
        shape = tuple([require.natural(require.size(1 + axis)) for axis in range(len(sizes))])
        return [require_fit(require, 0, value, shape, self.exact)]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        value, *sizes = inputs
        output_storage[0][0] = np.full(tuple(map(int, sizes)), value)

    def do_constant_folding(self, node: Node) -> bool:
        return False  # a fill costs a kernel nothing, while a stored array must be read

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return self.with_sizes([fitted_gradient(output_grads[0], inputs[0], self.exact)], inputs)

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        value, *sizes = batch.inputs
        padded = value.dimshuffle([0, *["x"] * (1 + len(sizes) - value.ndim), *range(1, value.ndim)])
        return [self(padded, batch.size, *sizes)]

    def lower_to(self, ctx: Lowering, node: Node, value: View, *_: None) -> View:
        repeated = stretched(ctx, value, ctx.shapes[0])
        return ctx.map(ctx.shapes[0], lambda *i: repeated[i])


alloc = Alloc()


class SumTo(SizedOp):
    """`SumTo()(x, *shape)`: `x`, summed along each axis on which `shape` turns out to be 1. It undoes a repeat."""

    __props__ = ()

    def make_node(self, x: TensorLike, *shape: TensorLike) -> Node:
        x = as_tensor_variable(x)
        if len(shape) != x.ndim:
            raise TypeError(f"{self}: {x} has {x.ndim} dimensions, but the shape {len(shape)}.")
        return self.apply_to([x, *(as_size(size, self) for size in shape)], x.dtype)

    def shapes(self, require: Require, x: Dims, *sizes: Dims) -> Shapes:
        shape = tuple([require.natural(require.size(1 + axis)) for axis in range(len(sizes))])
        for size, full in zip(shape, x, strict=True):
            require.stretches(size, full, NO_FIT, shape, x)
        return [shape]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        x, *sizes = inputs
        axes = tuple([axis for axis, size in enumerate(sizes) if size != x.shape[axis]])
        accumulator = node.outputs[0].type.element.accumulator.numpy
        output_storage[0][0] = x.sum(axes, accumulator, keepdims=True).astype(x.dtype) if axes else x

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        x = inputs[0]
        return self.with_sizes([alloc(output_grads[0], *[Shape_i(axis)(x) for axis in range(x.ndim)])], inputs)

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        x, *sizes = batch.inputs
        return [self(x, Shape_i(0)(x), *sizes)]

    def lower_to(self, ctx: Lowering, node: Node, x: View, *_: None) -> View:
        [shape] = ctx.shapes
        doubtful = [axis for axis in range(x.ndim) if ctx.facts.find(shape[axis]) != ctx.facts.find(x.shape[axis])]
        if not doubtful:
            return x
        # Each doubtful axis is walked by two, a kept one and a summed one, of which one has length 1.
        position = [along(axis) for axis in range(x.ndim)]
        summed = range(x.ndim, x.ndim + len(doubtful))
        for axis, partner in zip(doubtful, summed, strict=True):
            position[axis] = position[axis].plus(along(partner))
        counts = [dim.select(dim.equal(shape[axis], 1), x.shape[axis], 1) for axis in doubtful]
        terms = x.reindex([*shape, *counts], position)
        wide = x.dtype.accumulator if x.dtype.accumulator in ctx.target.dtypes else x.dtype
        return ctx.reduce(terms.shape, summed, "add", lambda *i: terms[i].cast(wide), x.dtype)


class Generator(SizedOp):
    """An op whose inputs are all integers on the host."""

    __props__: tuple[str, ...] = ("dtype",)
    first_size = 0
    takes_halves = True

    def __init__(self, dtype: DTypeLike = None) -> None:
        self.dtype = dtype_name(dtype)

    def do_constant_folding(self, node: Node) -> bool:
        return False

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return self.with_sizes([], inputs)


class AllocEmpty(Generator):
    """An array whose contents are undefined."""

    def make_node(self, *shape: TensorLike) -> Node:
        return self.apply_to([as_size(size, self) for size in shape], self.dtype)

    def shapes(self, require: Require, *sizes: Dims) -> Shapes:
        return [[require.natural(require.size(axis)) for axis in range(len(sizes))]]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = np.empty(tuple(map(int, inputs)), self.dtype)

    def lower_to(self, ctx: Lowering, node: Node, *_: None) -> View:
        return ctx.empty(ctx.shapes[0], DTYPES[self.dtype])


class ARange(Generator):
    """The integers from start up to stop, in steps."""

    batches_size_inputs = True

    def make_node(self, start: TensorLike, stop: TensorLike, step: TensorLike) -> Node:
        inputs = [as_size(x, self) for x in (start, stop, step)]
        return self.apply_to(inputs, self.dtype, broadcastable={0: False})

    def shapes(self, require: Require, *_: Dims) -> Shapes:
        start, stop, step = map(require.size, range(3))
        require(is_nonzero(step), "the step cannot be 0.")
        return [[range_length(start, stop, step)]]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        start, stop, step = map(int, inputs)
        output_storage[0][0] = convert(np.arange(start, stop, step), self.dtype)

    def connection_pattern(self, node: Node) -> list[list[bool]]:
        return [[True], [False], [True]]

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return [None, disconnected(), None]  # integers change only in steps

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors | None:
        return ops.vmap.indexing.batch_range(node, batch)

    def lower_to(self, ctx: Lowering, node: Node, *_: None) -> View:
        start = ctx.rule.size(0)
        step = ctx.rule.size(2)
        return ctx.map(ctx.shapes[0], lambda i: (i * step + start).cast(DTYPES[self.dtype]))


def is_nonzero(number: Dim) -> Dim:
    return dim.equal(dim.equal(number, 0), 0)


def range_length(start: Dim, stop: Dim, step: Dim) -> Dim:
    """`len(range(start, stop, step))`, or 0 for a step of 0."""
    if isinstance(step, int):
        span = stop - start if step > 0 else start - stop
        stride: Dim = abs(step)
    else:
        backwards = dim.less(step, 0)
        span = dim.select(backwards, start - stop, stop - start)
        stride = dim.select(backwards, -step, step)
    if stride == 0:
        return 0
    if stride == 1:
        return dim.maximum(span, 0)
    return dim.maximum((span - 1) // stride + 1, 0)  # rounds up, and cannot overflow however long the stride


def arange(start: TensorLike, stop: TensorLike | None = None, step: TensorLike = 1, dtype: DTypeLike = None) -> Tensor:
    """Evenly spaced values from `start` up to, but not including, `stop`. Integers give int64."""
    if stop is None:
        start, stop = 0, start
    bounds = [as_tensor_variable(x) for x in (start, stop, step)]
    if any(x.ndim for x in bounds):
        raise TypeError("arange: expected scalars, got ranks {}, {} and {}.".format(*[x.ndim for x in bounds]))
    if all(x.type.element.is_discrete for x in bounds):
        return ARange(dtype or "int64")(*map(as_int64, bounds))
    first, end, spacing = [cast(x, "float64") for x in bounds]
    count = cast(ceil((end - first) / spacing), "int64")
    result = DTYPES[dtype_name(dtype or upcast(*[x.dtype for x in bounds]))]
    # NumPy rounds the first two values, and repeats their difference. This gives the same last bits.
    working = result.compute if result.is_float else FLOAT64
    origin = cast(first, working)
    difference = cast(first + spacing, working) - origin
    return cast(origin + difference * ARange(working)(0, count, 1), result)


def _positions(size: Integer) -> Tensor:
    """`arange(size)`, but a negative size is refused."""
    return arange(0, alloc(0, size).shape[0])


def eye(n: Integer, m: Integer | None = None, k: Integer = 0, dtype: DTypeLike = None) -> Tensor:
    """An n by m matrix with ones on diagonal `k`."""
    rows = _positions(n)
    columns = _positions(n if m is None else m)
    return cast(eq(rows.dimshuffle(0, "x") + k, columns), dtype_name(dtype))


def identity_like(x: TensorLike) -> Tensor:
    """An identity matrix of the shape and dtype of `x`."""
    x = as_tensor_variable(x)
    return eye(x.shape[0], x.shape[1], 0, x.dtype)


def zeros(shape: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """An array of zeros, of `config.floatX` unless `dtype` is given."""
    return alloc(constant(0, dtype=dtype_name(dtype)), *as_sizes(shape, "zeros"))


def ones(shape: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """An array of ones, of `config.floatX` unless `dtype` is given."""
    return alloc(constant(1, dtype=dtype_name(dtype)), *as_sizes(shape, "ones"))


def zeros_like(model: TensorLike, dtype: DTypeLike = None, opt: bool = False) -> Tensor:
    """Zeros of the shape of `model`."""
    model = as_tensor_variable(model)
    return second(model, constant(0, dtype=dtype or model.dtype))


def ones_like(model: TensorLike, dtype: DTypeLike = None, opt: bool = False) -> Tensor:
    """Ones of the shape of `model`."""
    model = as_tensor_variable(model)
    return second(model, constant(1, dtype=dtype or model.dtype))
