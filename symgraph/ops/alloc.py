"""Ops that make arrays from sizes."""

from __future__ import annotations

import numpy as np

from symgraph import dim
from symgraph.dim import Dim, Dims, Require, Shapes
from symgraph.dtype import DTYPES
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.elemwise import unbroadcast_gradient
from symgraph.ops.math import cast, ceil, eq, second
from symgraph.ops.methods import DTypeLike, Integer, Tensor, TensorLike, Tensors
from symgraph.ops.shape import SizedOp, as_size, as_sizes
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage
from symgraph.ops.type import as_tensor_variable, constant, dtype_name, upcast

NO_FIT = "a value of shape {} does not broadcast to {}."


def require_fit(require: Require, position: int, value: Dims, shape: Dims) -> list[Dim]:
    """Require the input at `position`, of shape `value`, to broadcast to `shape`. Return that, as well as is known."""
    sizes = list(shape)
    extra = len(shape) - len(value)
    for axis, repeated in enumerate(require.broadcastable(position)):
        if not repeated:
            sizes[extra + axis] = require.same(shape[extra + axis], value[axis], NO_FIT, value, shape)
    return sizes


class Alloc(SizedOp):
    """`alloc(value, *shape)`: an array filled by broadcasting `value`."""

    __props__: tuple[str, ...] = ()
    repeats_input = 0

    def make_node(self, value: TensorLike, *shape: TensorLike) -> Node:
        value = as_tensor_variable(value)
        sizes = [as_size(size, self) for size in shape]
        if value.ndim > len(sizes):
            raise TypeError(f"{self}: the value has {value.ndim} dimensions, but the shape only {len(sizes)}.")
        return self.apply_to([value, *sizes], value.dtype)

    def shapes(self, require: Require, value: Dims, *sizes: Dims) -> Shapes:
        shape = tuple([require.natural(require.size(1 + axis)) for axis in range(len(sizes))])
        return [require_fit(require, 0, value, shape)]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        value, *sizes = inputs
        output_storage[0][0] = np.full(tuple(map(int, sizes)), value)

    def do_constant_folding(self, node: Node) -> bool:
        return False  # a fill costs a kernel nothing, while a stored array must be read

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return self.with_sizes([unbroadcast_gradient(output_grads[0], inputs[0])], inputs)

    def lower_to(self, ctx: Lowering, node: Node, value: View, *_: None) -> View:
        return ctx.map(ctx.shapes[0], lambda *i: value.element(i))


alloc = Alloc()


class Generator(SizedOp):
    """An op whose inputs are all integers on the host."""

    __props__: tuple[str, ...] = ("dtype",)
    first_size = 0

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

    def make_node(self, start: TensorLike, stop: TensorLike, step: TensorLike) -> Node:
        inputs = [as_size(x, self) for x in (start, stop, step)]
        return self.apply_to(inputs, self.dtype, broadcastable={0: False})

    def shapes(self, require: Require, *_: Dims) -> Shapes:
        start, stop, step = map(require.size, range(3))
        require(is_nonzero(step), "the step cannot be 0.")
        return [[range_length(start, stop, step)]]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        start, stop, step = map(int, inputs)
        output_storage[0][0] = np.arange(start, stop, step).astype(self.dtype)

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
        return ARange(dtype or "int64")(*[cast(x, "int64") for x in bounds])
    first, end, spacing = [cast(x, "float64") for x in bounds]
    count = cast(ceil((end - first) / spacing), "int64")
    values = first + spacing * ARange("float64")(0, count, 1)
    return cast(values, dtype or upcast(*[x.dtype for x in bounds]))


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
