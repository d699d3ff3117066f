"""DimShuffle, which rearranges axes, and Elemwise, which applies a scalar op to every element."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from symgraph import dim
from symgraph.config import config
from symgraph.dim import Dim, Dims, Require, Shapes
from symgraph.dtype import BFLOAT16, DTYPES, FLOAT16, FLOAT32, FLOAT64, HALVES, INT32, INT64, convert
from symgraph.graph.basic import Constant, building
from symgraph.graph.batch import Batch
from symgraph.graph.op import fits, is_users_op
from symgraph.graph.sizes import goes_by_value
from symgraph.graph.widening import widen
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.target import Target
from symgraph.kernel.view import View
from symgraph.ops.autodiff.markers import grad_not_implemented
from symgraph.ops.methods import Axes, DTypeLike, NewAxis, Tensor, TensorLike, Tensors
from symgraph.ops.scalar import NARROWINGS, Composite, ScalarOp
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage, TensorOp
from symgraph.ops.type import (
    Pattern,
    TensorConstant,
    TensorType,
    TensorVariable,
    as_pattern,
    as_tensor_variable,
    constant,
    plain_value,
)

MISMATCH = "inputs of shapes {} and {} differ on axis %d. Only an axis declared broadcastable is repeated."
_MOST_SIZES = 64  # a longer constant vector is data, not a list of sizes
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "neq")
# The operands that are only stored or compared with, so may well be Python bools.
_PLAIN_OPERANDS = {"switch": (1, 2), "second": (1,), "eq": (0, 1), "neq": (0, 1)}


def output(dtype: DTypeLike, broadcastable: Pattern) -> TensorVariable:
    """A variable for the Apply of an op that has no shape rule."""
    return TensorVariable(TensorType(dtype, broadcastable))


def as_int(value: Any, what: str) -> int:
    """A Python or NumPy integer, or a constant that holds one."""
    try:
        return operator.index(value.data if isinstance(value, Constant) else value)
    except TypeError:
        raise TypeError(f"{what} must be an integer known when the graph is built, not {value!r}.") from None


def normalize_axis(axis: object, ndim: int) -> int:
    """An axis of an array of rank `ndim`, counted from the front."""
    number = as_int(axis, "An axis")
    if not -ndim <= number < ndim:
        raise np.exceptions.AxisError(number, ndim)
    return number % ndim


def normalize_axes(axis: Axes, ndim: int) -> tuple[int, ...]:
    """None (every axis), one axis or several, as a sorted tuple of non-negative ones."""
    given = axis.data if isinstance(axis, Constant) else axis
    if given is None:
        return tuple(range(ndim))
    axes = [normalize_axis(one, ndim) for one in (given if np.iterable(given) else [given])]
    if len(set(axes)) != len(axes):
        raise ValueError(f"An axis is repeated in {given}.")
    return tuple(sorted(axes))


class DimShuffle(TensorOp):
    """Reorder axes, add broadcastable ones ("x" in `new_order`), and drop broadcastable ones."""

    __props__ = ("input_broadcastable", "new_order")
    repeats_input = 0

    def __init__(self, input_broadcastable: Pattern, new_order: Iterable[object], inplace: bool = True) -> None:
        self.input_broadcastable = pattern = as_pattern(input_broadcastable)
        self.new_order: tuple[int | Literal["x"], ...] = tuple(
            ["x" if isinstance(k, str) and k == "x" else normalize_axis(k, len(pattern)) for k in new_order]
        )
        self.shuffle = [k for k in self.new_order if k != "x"]
        self.drop = [k for k in range(len(pattern)) if k not in self.shuffle]
        if len(set(self.shuffle)) != len(self.shuffle):
            raise ValueError(f"{self}: an axis is repeated.")
        if not all(pattern[k] for k in self.drop):
            raise ValueError(f"{self}: only broadcastable axes can be dropped, and the pattern is {pattern}.")

    def __str__(self) -> str:
        return f"{type(self).__name__}{{{','.join(map(str, self.new_order))}}}"

    def make_node(self, x: TensorLike) -> Node:
        x = as_tensor_variable(x)
        if x.broadcastable != self.input_broadcastable:
            return DimShuffle(x.broadcastable, self.new_order).make_node(x)
        return self.apply_to([x], x.dtype)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        return [[1 if k == "x" else x[k] for k in self.new_order]]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        x = np.asarray(inputs[0])
        [shape] = self.shapes(Require(), x.shape)
        output_storage[0][0] = x.transpose(self.shuffle + self.drop).reshape(dim.ints(shape))

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        order = [self.new_order.index(k) if k in self.shuffle else "x" for k in range(inputs[0].ndim)]
        return [output_grads[0].dimshuffle(order)]

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        return [batch.inputs[0].dimshuffle([0, *[k if k == "x" else k + 1 for k in self.new_order]])]

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        return x.shuffle(self.new_order)

    def is_size_arithmetic(self, node: Node) -> bool:
        return node.inputs[0].broadcastable.count(False) < 2

    def as_sizes(self, node: Node, inputs: Sequence[Sequence[Dim]]) -> Sequence[Dim]:
        return inputs[0]


def dimshuffle(x: TensorLike, *pattern: NewAxis | Sequence[NewAxis | str]) -> Tensor:
    """`x` with its axes in the order `pattern`, where "x" makes a new broadcastable one."""
    x = as_tensor_variable(x)
    order: Iterable[object] = pattern
    if len(pattern) == 1 and not isinstance(pattern[0], str) and np.iterable(pattern[0]):
        order = pattern[0]
    op = DimShuffle(x.broadcastable, order)
    return x if op.new_order == tuple(range(x.ndim)) else op(x)


def pad_left(x: Tensor, ndim: int) -> Tensor:
    """`x` with leading broadcastable axes, up to rank `ndim`."""
    extra = ndim - x.ndim
    if extra <= 0:
        return x
    if isinstance(x, TensorConstant):
        kind = x.type.clone(broadcastable=(True,) * extra + x.broadcastable)
        return kind.make_constant(x.data.reshape((1,) * extra + x.data.shape), x.name)
    return dimshuffle(x, [*["x"] * extra, *range(x.ndim)])


def unbroadcast_gradient(gradient: Tensor, x: Tensor) -> Tensor:
    """Sum `gradient` over the axes along which `x` was repeated to make it."""
    extra = gradient.ndim - x.ndim
    axes = [k for k, one in enumerate((True,) * extra + x.broadcastable) if one and not gradient.broadcastable[k]]
    total = gradient.sum(axes, keepdims=True, dtype=gradient.dtype) if axes else gradient
    return total.dimshuffle(range(extra, gradient.ndim))


def _gradient_for(x: Tensor, term: Tensor, inputs: Tensors) -> Tensor:
    """A node's term, fitted to its input `x`. Python numbers widen the gradient of a half no more than the half."""
    gradient = unbroadcast_gradient(term, x)
    if x.dtype in HALVES and gradient.dtype == FLOAT32:
        only_numbers_are_wide = all(isinstance(y, Constant) for y in inputs if y.dtype == FLOAT32)
        return NARROW[x.dtype](gradient) if only_numbers_are_wide else gradient
    return gradient


def _absorbs_numbers(values: Sequence[TensorLike], inputs: Tensors) -> bool:
    """Whether some of `values` are Python numbers, beside a half that those do not widen.

    Programs count on Theano's promotion for float16. The compiler's own formulas, such as gradients, do not.
    """
    halves = {x.type.dtype for x in inputs if x.type.dtype in HALVES}
    if not halves:
        return False
    numbers = {type(value) for value in values} & {int, float}
    if BFLOAT16 in halves or building.line is not None:
        return bool(numbers)
    return float in numbers and config.floatX == FLOAT16


class Elemwise(TensorOp):
    """Apply `scalar_op` to each element. Inputs of lower rank gain leading axes; broadcastable axes are repeated."""

    __props__ = ("scalar_op",)
    takes_halves = True

    def __init__(self, scalar_op: ScalarOp, inplace_pattern: object = None, name: str | None = None) -> None:
        self.scalar_op = scalar_op
        self.name = name
        self.repeats_input = 1 if type(scalar_op) is ScalarOp and scalar_op.name in ("second", "spread") else None

    def __str__(self) -> str:
        suffix = "" if isinstance(self.scalar_op, Composite) else ",no_inplace"
        return f"{type(self).__name__}{{{self.scalar_op}{suffix}}}"

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if type(other) is not type(self):
            return False
        if type(self) is Elemwise and type(self.scalar_op) is ScalarOp:  # what rewrites ask all the time
            return self.scalar_op is other.scalar_op
        # A user's scalar op may have a loose `__eq__` that counts on each built-in one having a class of its own.
        return type(self.scalar_op) is type(other.scalar_op) and self._props() == other._props()

    def __hash__(self) -> int:
        return hash(self.scalar_op)

    def make_node(self, *values: TensorLike) -> Node:
        if len(values) != self.scalar_op.nin:
            raise TypeError(f"{self}: expected {self.scalar_op.nin} inputs, got {len(values)}.")
        if all(type(value) is int for value in values):
            inputs: Tensors = self._without_wrapping([constant(value) for value in values])
        else:
            plain = _PLAIN_OPERANDS.get(self.scalar_op.name, ())
            inputs = [as_tensor_variable(plain_value(x) if k in plain else x) for k, x in enumerate(values)]
        if type(self.scalar_op) is ScalarOp and _absorbs_numbers(values, inputs):
            return self._with_python_numbers(values, inputs)
        return self._node(inputs)

    def _node(self, inputs: Tensors) -> Node:
        ndim = max(x.type.ndim for x in inputs)
        inputs = [pad_left(x, ndim) for x in inputs]
        dtypes = [x.type.dtype for x in inputs]
        try:
            dtype = self.scalar_op.output_dtype(dtypes)
        except TypeError as error:
            raise TypeError(f"{self}: {error}; the inputs are {', '.join(dtypes)}.") from None
        return self.apply_to(inputs, dtype)

    def _with_python_numbers(self, values: Sequence[TensorLike], inputs: Tensors) -> Node:
        """A Python number does not widen a half. Nor is it rounded to one: it takes part as a float32."""
        numbers = {k: value for k, value in enumerate(values) if type(value) in (int, float)}
        tensors = [x.type.element for k, x in enumerate(inputs) if k not in numbers]

        def in_dtype(dtype: str) -> list[Tensor]:
            return [constant(numbers[k], dtype=dtype) if k in numbers else x for k, x in enumerate(inputs)]

        if wider := [dtype for dtype in tensors if dtype.is_continuous and not dtype.is_half]:
            return self._node(in_dtype(wider[0]))  # they are halves only because floatX is
        try:
            half = self.scalar_op.output_dtype(["int8" if k in numbers else x.dtype for k, x in enumerate(inputs)])
        except TypeError:
            return self._node(inputs)
        if half not in HALVES or not tensors:
            return self._node(inputs)
        if all(float(convert(number, half)) == number for number in numbers.values()):
            return self._node(in_dtype(half))
        return NARROW[half].make_node(self(*in_dtype(FLOAT32)))

    def _without_wrapping(self, narrow: list[TensorConstant]) -> list[TensorConstant]:
        """Python ints are given the smallest dtype, which their result may outgrow."""
        op = self.scalar_op
        if not DTYPES[op.output_dtype(["int64"] * op.nin)].is_integer or op.is_cast:
            return narrow

        def result(operands: list[TensorConstant]) -> np.ndarray:
            with np.errstate(all="ignore"):
                return op.compute([x.data for x in operands], op.output_dtype([x.dtype for x in operands]))

        wide = [constant(x.data, dtype="int64") for x in narrow]
        return narrow if result(narrow) == result(wide) else wide

    def shapes(self, require: Require, *inputs: Dims) -> Shapes:
        if len(inputs) == 1:
            return inputs
        sizes: list[Dim] = [1] * len(inputs[0])
        models: list[Dims | None] = [None] * len(sizes)  # for each axis, the first input that is not repeated along it
        for position, shape in enumerate(inputs):
            for axis, repeated in enumerate(require.broadcastable(position)):
                if repeated:
                    continue
                model = models[axis]
                if model is None:
                    models[axis] = shape
                    sizes[axis] = shape[axis]
                elif sizes[axis] != shape[axis]:
                    sizes[axis] = require.same(sizes[axis], shape[axis], MISMATCH % axis, model, shape)
        return [sizes]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        arrays = [np.asarray(x) for x in inputs]
        with np.errstate(all="ignore"):
            result = self.scalar_op.compute(arrays, node.outputs[0].type.dtype)
        shape = np.broadcast_shapes(*{x.shape for x in arrays})
        output_storage[0][0] = result if result.shape == shape else np.broadcast_to(result, shape).copy()

    def connection_pattern(self, node: Node) -> list[list[bool]]:
        return [[self.repeats_input in (None, k)] for k in range(len(node.inputs))]

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        if self.scalar_op.gradient is None:
            return [grad_not_implemented(self, k, x) for k, x in enumerate(inputs)]
        found = self.scalar_op.gradient(outputs[0], output_grads[0], *inputs)
        terms = found if isinstance(found, Sequence) else [found]
        return [
            _gradient_for(x, term, inputs) if isinstance(term, TensorVariable) else term
            for term, x in zip(terms, inputs, strict=True)
        ]

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        inputs = [batch.aligned(position) for position in range(node.nin)]
        return self.apply_to(inputs, node.out.dtype).outputs  # a quotient keeps the floatX of its time

    def lowers(self, node: Node, device: Target) -> bool:
        """Kernels emulate a dtype that the device has no arrays of, so inputs that need no array may have it."""
        if super().lowers(node, device):
            return self._scalar_op_lowers(node)
        unfit = [x for x in node.inputs if not fits(x, device)]
        is_plain = not is_users_op(self) and fits(node.outputs[0], device)
        return is_plain and all(map(goes_by_value, unfit)) and self._scalar_op_lowers(node)

    def _is_cast(self) -> bool:
        return type(self.scalar_op) is ScalarOp and self.scalar_op.is_cast

    def _scalar_op_lowers(self, node: Node) -> bool:
        return self.scalar_op.lowers([x.type.dtype for x in node.inputs], node.outputs[0].type.dtype)

    def lower_to(self, ctx: Lowering, node: Node, *inputs: View) -> View:
        dtype = node.outputs[0].type.dtype
        if inputs[0].dtype.is_half and dtype in (FLOAT32, FLOAT64) and self._is_cast():
            return widen(ctx, inputs[0], dtype)
        return ctx.map(ctx.shapes[0], lambda *i: self.scalar_op.expression([x.element(i) for x in inputs], dtype))

    def is_size_arithmetic(self, node: Node) -> bool:
        kind = node.outputs[0].type
        if all(kind.broadcastable):
            return self._scalar_op_lowers(node)
        if kind.ndim != 1 or any(isinstance(x, Constant) and x.data.size > _MOST_SIZES for x in node.inputs):
            return False
        return self._scalar_op_lowers(node)

    def as_sizes(self, node: Node, inputs: Sequence[Sequence[Dim]]) -> Sequence[Dim] | None:
        on_sizes = self.scalar_op.on_sizes
        element = node.outputs[0].type.element
        if on_sizes is None or not (element in (INT32, INT64) or self.scalar_op.name in _COMPARISONS):
            return None
        length = max(map(len, inputs))
        if any(len(x) != length and not all(v.broadcastable) for x, v in zip(inputs, node.inputs, strict=True)):
            return None
        return [dim.wrapped(on_sizes(*(x[k % len(x)] for x in inputs)), element.bits) for k in range(length)]


NARROW = {half: Elemwise(op) for half, op in NARROWINGS.items()}
