"""Ops that make arrays from sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph import dim
from symgraph.graph.basic import Apply
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.elemwise import output, unbroadcast_gradient
from symgraph.ops.math import cast, ceil, eq, second
from symgraph.ops.shape import SizedOp, as_size, as_sizes, is_one
from symgraph.ops.type import as_tensor_variable, constant, discrete_dtypes, dtype_name, upcast

NO_FIT = "a value of shape {} does not broadcast to {}."


class Alloc(SizedOp):
    """`alloc(value, *shape)`: an array filled by broadcasting `value`."""

    __props__: tuple[str, ...] = ()
    repeats_input = 0

    def make_node(self, value: Any, *shape: Any) -> Apply:
        value, sizes = as_tensor_variable(value), [as_size(size, self) for size in shape]
        if value.ndim > len(sizes):
            raise TypeError(f"{self}: the value has {value.ndim} dimensions, but the shape only {len(sizes)}.")
        return Apply(self, [value, *sizes], [output(value.dtype, list(map(is_one, sizes)))])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        value, shape = inputs[0], tuple(map(int, inputs[1:]))
        check_fit(value.shape, node.inputs[0].type.broadcastable, shape)
        output_storage[0][0] = np.full(shape, value)

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [node.inputs[1:]]

    def do_constant_folding(self, node: Apply) -> bool:
        return False  # a fill costs a kernel nothing, while a stored array must be read

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return self.with_sizes([unbroadcast_gradient(output_grads[0], inputs[0])], inputs)

    def lower_to(self, ctx: Lowering, node: Apply, value: View, *_: None) -> View:
        shape = tuple(ctx.natural(ctx.size(size)) for size in node.inputs[1:])
        require_fit(ctx, value, node.inputs[0].type.broadcastable, shape)
        return ctx.map(shape, lambda *i: value.element(i))


def check_fit(own: Sequence[int], broadcastable: Sequence[bool], shape: Sequence[int]) -> None:
    if any(a != b and not one for a, one, b in zip(own[::-1], broadcastable[::-1], shape[::-1], strict=False)):
        raise ValueError(NO_FIT.format(tuple(own), tuple(shape)))


def require_fit(ctx: Lowering, value: View, broadcastable: Sequence[bool], shape: Sequence[Any]) -> None:
    for own, one, size in zip(value.shape[::-1], broadcastable[::-1], shape[::-1], strict=False):
        if not one:
            ctx.same(own, size, NO_FIT, value.shape, tuple(shape))


alloc = Alloc()


class Generator(SizedOp):
    """An op whose inputs are all integers on the host."""

    __props__: tuple[str, ...] = ("dtype",)
    first_size = 0

    def __init__(self, dtype: Any = None) -> None:
        self.dtype = dtype_name(dtype)

    def do_constant_folding(self, node: Apply) -> bool:
        return False

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return self.with_sizes([], inputs)


class AllocEmpty(Generator):
    """An array whose contents are undefined."""

    def make_node(self, *shape: Any) -> Apply:
        sizes = [as_size(size, self) for size in shape]
        return Apply(self, sizes, [output(self.dtype, list(map(is_one, sizes)))])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = np.empty(tuple(map(int, inputs)), self.dtype)

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [node.inputs]

    def lower_to(self, ctx: Lowering, node: Apply, *_: None) -> View:
        return ctx.empty([ctx.natural(ctx.size(size)) for size in node.inputs], self.dtype)


class ARange(Generator):
    """The integers from start up to stop, in steps."""

    def make_node(self, start: Any, stop: Any, step: Any) -> Apply:
        return Apply(self, [as_size(x, self) for x in (start, stop, step)], [output(self.dtype, [False])])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        if not inputs[2]:
            raise ValueError("the step cannot be 0.")
        output_storage[0][0] = np.arange(*map(int, inputs)).astype(self.dtype)

    def lower_to(self, ctx: Lowering, node: Apply, *_: None) -> View:
        start, stop, step = map(ctx.size, node.inputs)
        ctx.require(dim.equal(dim.equal(step, 0), 0), "the step cannot be 0.")
        return ctx.map([range_length(start, stop, step)], lambda i: (i * step + start).cast(self.dtype))


def range_length(start: Any, stop: Any, step: Any) -> Any:
    backwards = dim.less(step, 0)
    span, stride = dim.select(backwards, start - stop, stop - start), dim.select(backwards, -step, step)
    return 0 if stride == 0 else dim.maximum(dim.ceil_div(span, stride), 0)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    """Evenly spaced values from `start` up to, but not including, `stop`. Integers give int64."""
    start, stop, step = map(as_tensor_variable, (0, start, step) if stop is None else (start, stop, step))
    if start.ndim or stop.ndim or step.ndim:
        raise TypeError(f"arange: expected scalars, got ranks {start.ndim}, {stop.ndim} and {step.ndim}.")
    common = upcast(start.dtype, stop.dtype, step.dtype)
    if all(x.dtype in discrete_dtypes for x in (start, stop, step)):
        return ARange(dtype or "int64")(*(cast(x, "int64") for x in (start, stop, step)))
    start, stop, step = (cast(x, "float64") for x in (start, stop, step))
    return cast(start + step * ARange("float64")(0, cast(ceil((stop - start) / step), "int64"), 1), dtype or common)


def eye(n: Any, m: Any = None, k: Any = 0, dtype: Any = None) -> Any:
    """An n by m matrix with ones on diagonal `k`."""
    rows, columns = (arange(0, alloc(0, size).shape[0]) for size in (n, n if m is None else m))
    return cast(eq(rows.dimshuffle(0, "x") + k, columns), dtype_name(dtype))


def identity_like(x: Any) -> Any:
    """An identity matrix of the shape and dtype of `x`."""
    x = as_tensor_variable(x)
    return eye(x.shape[0], x.shape[1], 0, x.dtype)


def zeros(shape: Any, dtype: Any = None) -> Any:
    """An array of zeros, of `config.floatX` unless `dtype` is given."""
    return alloc(constant(0, dtype=dtype_name(dtype)), *as_sizes(shape, "zeros"))


def ones(shape: Any, dtype: Any = None) -> Any:
    """An array of ones, of `config.floatX` unless `dtype` is given."""
    return alloc(constant(1, dtype=dtype_name(dtype)), *as_sizes(shape, "ones"))


def zeros_like(model: Any, dtype: Any = None, opt: bool = False) -> Any:
    """Zeros of the shape of `model`."""
    model = as_tensor_variable(model)
    return second(model, constant(0, dtype=dtype or model.dtype))


def ones_like(model: Any, dtype: Any = None, opt: bool = False) -> Any:
    """Ones of the shape of `model`."""
    model = as_tensor_variable(model)
    return second(model, constant(1, dtype=dtype or model.dtype))
