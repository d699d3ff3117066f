"""DimShuffle, which rearranges axes, and Elemwise, which applies a scalar op to every element."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.graph.basic import Apply, Constant
from symgraph.graph.op import Op
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.autodiff.markers import grad_not_implemented
from symgraph.ops.scalar import ScalarOp
from symgraph.ops.type import TensorType, TensorVariable, as_tensor_variable, constant

MISMATCH = "inputs of shapes {} and {} differ on axis %d. Only an axis declared broadcastable is repeated."


def output(dtype: str, broadcastable: Sequence[Any]) -> TensorVariable:
    """A variable for `make_node` to give its Apply."""
    return TensorVariable(TensorType(dtype, broadcastable))


def as_int(value: Any, what: str) -> int:
    """A Python or NumPy integer, or a constant that holds one."""
    try:
        return operator.index(value.data if isinstance(value, Constant) else value)
    except TypeError:
        raise TypeError(f"{what} must be an integer known when the graph is built, not {value!r}.") from None


def normalize_axis(axis: Any, ndim: int) -> int:
    axis = as_int(axis, "An axis")
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError(axis, ndim)
    return axis % ndim


def normalize_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """None (every axis), one axis or several, as a sorted tuple of non-negative ones."""
    axis = axis.data if isinstance(axis, Constant) else axis
    axes = range(ndim) if axis is None else [normalize_axis(a, ndim) for a in (axis if np.iterable(axis) else [axis])]
    if len(set(axes)) != len(axes):
        raise ValueError(f"An axis is repeated in {axis}.")
    return tuple(sorted(axes))


class DimShuffle(Op):
    """Reorder axes, add broadcastable ones ("x" in `new_order`), and drop broadcastable ones."""

    __props__ = ("input_broadcastable", "new_order")
    repeats_input = 0  # its output holds only elements of this input

    def __init__(self, input_broadcastable: Sequence[Any], new_order: Sequence[Any], inplace: bool = True) -> None:
        self.input_broadcastable = pattern = tuple(map(bool, input_broadcastable))
        self.new_order = tuple(
            k if isinstance(k, str) and k == "x" else normalize_axis(k, len(pattern)) for k in new_order
        )
        self.shuffle: list[Any] = [k for k in self.new_order if k != "x"]
        self.drop = [k for k in range(len(pattern)) if k not in self.shuffle]
        if len(set(self.shuffle)) != len(self.shuffle):
            raise ValueError(f"{self}: an axis is repeated.")
        if not all(pattern[k] for k in self.drop):
            raise ValueError(f"{self}: only broadcastable axes can be dropped, and the pattern is {pattern}.")

    def __str__(self) -> str:
        return f"{type(self).__name__}{{{','.join(map(str, self.new_order))}}}"

    def make_node(self, x: Any) -> Apply:
        x = as_tensor_variable(x)
        if x.broadcastable != self.input_broadcastable:
            return DimShuffle(x.broadcastable, self.new_order).make_node(x)
        return Apply(self, [x], [output(x.dtype, [k == "x" or x.broadcastable[k] for k in self.new_order])])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        x = np.asarray(inputs[0])
        output_storage[0][0] = x.transpose(self.shuffle + self.drop).reshape(self.infer_shape(node, [x.shape])[0])

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [[1 if k == "x" else shapes[0][k] for k in self.new_order]]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        order = [self.new_order.index(k) if k in self.shuffle else "x" for k in range(inputs[0].ndim)]
        return [output_grads[0].dimshuffle(order)]

    def lower(self, ctx: Lowering, node: Apply, x: View) -> View:
        return x.shuffle(self.new_order)

    def is_size_arithmetic(self, node: Apply) -> bool:
        return node.inputs[0].type.broadcastable.count(False) < 2

    def as_sizes(self, node: Apply, inputs: Any) -> Any:
        return inputs[0]


def dimshuffle(x: Any, *pattern: Any) -> Any:
    """`x` with its axes in the order `pattern`, where "x" makes a new broadcastable one."""
    x = as_tensor_variable(x)
    if len(pattern) == 1 and not isinstance(pattern[0], str) and np.iterable(pattern[0]):
        pattern = tuple(pattern[0])
    op = DimShuffle(x.broadcastable, pattern)
    return x if op.new_order == tuple(range(x.ndim)) else op(x)


def pad_left(x: Any, ndim: int) -> Any:
    """`x` with leading broadcastable axes, up to rank `ndim`."""
    if x.ndim >= ndim:
        return x
    if isinstance(x, Constant):
        return x.type.clone(None, (True,) * (ndim - x.ndim) + x.broadcastable).make_constant(
            x.data.reshape((1,) * (ndim - x.ndim) + x.data.shape), x.name
        )
    return dimshuffle(x, ["x"] * (ndim - x.ndim) + list(range(x.ndim)))


def unbroadcast_gradient(gradient: Any, x: Any) -> Any:
    """Sum `gradient` over the axes along which `x` was repeated to make it."""
    extra = gradient.ndim - x.ndim
    axes = [k for k, one in enumerate((True,) * extra + x.broadcastable) if one and not gradient.broadcastable[k]]
    total = gradient.sum(axes, keepdims=True, dtype=gradient.dtype) if axes else gradient
    return total.dimshuffle(range(extra, gradient.ndim))


class Elemwise(Op):
    """Apply `scalar_op` to each element. Inputs of lower rank gain leading axes; broadcastable axes are repeated."""

    __props__ = ("scalar_op",)

    def __init__(self, scalar_op: ScalarOp, inplace_pattern: Any = None, name: str | None = None) -> None:
        self.scalar_op, self.name = scalar_op, name
        self.repeats_input = 1 if type(scalar_op) is ScalarOp and scalar_op.name in ("second", "spread") else None

    def __str__(self) -> str:
        return f"{type(self).__name__}{{{self.scalar_op}{'' if hasattr(self.scalar_op, 'steps') else ',no_inplace'}}}"

    def __eq__(self, other: Any) -> bool:
        if self is other or type(other) is not type(self):
            return self is other
        # A user's scalar op may have a loose `__eq__` that counts on each built-in one having a class of its own.
        return type(self.scalar_op) is type(other.scalar_op) and self._props() == other._props()

    def __hash__(self) -> int:
        return hash(self.scalar_op)

    def make_node(self, *values: Any) -> Apply:
        if len(values) != self.scalar_op.nin:
            raise TypeError(f"{self}: expected {self.scalar_op.nin} inputs, got {len(values)}.")
        inputs = [as_tensor_variable(value) for value in values]
        if all(type(value) is int for value in values):
            inputs = self._without_wrapping(inputs)
        ndim = max(x.type.ndim for x in inputs)
        inputs = [pad_left(x, ndim) for x in inputs]
        dtypes = [x.type.dtype for x in inputs]
        try:
            dtype = self.scalar_op.output_dtype(dtypes)
        except TypeError as error:
            raise TypeError(f"{self}: {error}; the inputs are {', '.join(dtypes)}.") from None
        return Apply(
            self, inputs, [output(dtype, list(map(all, zip(*(x.type.broadcastable for x in inputs), strict=True))))]
        )

    def _without_wrapping(self, inputs: list[Any]) -> list[Any]:
        """Python ints are given the smallest dtype, which their result may outgrow."""
        wide = [constant(x.data, dtype="int64") for x in inputs]
        op = self.scalar_op
        if "int" not in op.output_dtype(["int64"] * op.nin) or op.name.startswith("Cast"):
            return inputs
        with np.errstate(all="ignore"):
            a, b = (op.compute([x.data for x in xs], op.output_dtype([x.dtype for x in xs])) for xs in (inputs, wide))
        return inputs if a == b else wide

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        inputs = [np.asarray(x) for x in inputs]
        for axis in range(inputs[0].ndim):
            shapes = [x.shape for x, v in zip(inputs, node.inputs, strict=True) if not v.type.broadcastable[axis]]
            for shape in shapes[1:]:
                if shape[axis] != shapes[0][axis]:
                    raise ValueError((MISMATCH % axis).format(shapes[0], shape))
        with np.errstate(all="ignore"):
            result = self.scalar_op.compute(inputs, node.outputs[0].type.dtype)
        shape = np.broadcast_shapes(*{x.shape for x in inputs})
        output_storage[0][0] = result if result.shape == shape else np.broadcast_to(result, shape).copy()

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        pairs = list(zip(node.inputs, shapes, strict=True))
        axes = range(node.outputs[0].type.ndim)
        return [[next((shape[k] for v, shape in pairs if not v.type.broadcastable[k]), 1) for k in axes]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[self.repeats_input in (None, k)] for k in range(len(node.inputs))]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        if self.scalar_op.gradient is None:
            return [grad_not_implemented(self, k, x) for k, x in enumerate(inputs)]
        grads = self.scalar_op.gradient(outputs[0], output_grads[0], *inputs)
        grads = grads if isinstance(grads, list | tuple) else [grads]
        return [
            unbroadcast_gradient(g, x) if isinstance(g, TensorVariable) else g
            for g, x in zip(grads, inputs, strict=True)
        ]

    def lowers(self, node: Apply, device: Any) -> bool:
        dtypes = [x.type.dtype for x in node.inputs]
        return super().lowers(node, device) and self.scalar_op.lowers(dtypes, node.outputs[0].type.dtype)

    def lower(self, ctx: Lowering, node: Apply, *inputs: View) -> View:
        shape = []
        for axis in range(inputs[0].ndim):
            full = [x for x, v in zip(inputs, node.inputs, strict=True) if not v.type.broadcastable[axis]]
            for x in full[1:]:
                ctx.same(full[0].shape[axis], x.shape[axis], MISMATCH % axis, full[0].shape, x.shape)
            shape.append(full[0].shape[axis] if full else 1)
        dtype = node.outputs[0].type.dtype
        return ctx.map(shape, lambda *i: self.scalar_op.expression([x.element(i) for x in inputs], dtype))

    def is_size_arithmetic(self, node: Apply) -> bool:
        kind = node.outputs[0].type
        small = all(kind.broadcastable) or (
            kind.ndim == 1 and all(np.size(getattr(x, "data", 0)) <= 64 for x in node.inputs)
        )
        return small and self.scalar_op.lowers([x.type.dtype for x in node.inputs], kind.dtype)

    def as_sizes(self, node: Apply, inputs: Any) -> Any:
        length = max(map(len, inputs))
        lengths = {len(x) for x, v in zip(inputs, node.inputs, strict=True) if not all(v.type.broadcastable)}
        # Dims never wrap, so they stand only for arithmetic that is too wide to.
        if (
            self.scalar_op.on_sizes is None
            or lengths - {length}
            or node.outputs[0].type.dtype not in ("bool", "int32", "int64")
        ):
            return None
        if node.outputs[0].type.dtype == "bool" and self.scalar_op.name not in ("lt", "le", "gt", "ge", "eq", "neq"):
            return None
        return [self.scalar_op.on_sizes(*(x[k % len(x)] for x in inputs)) for k in range(length)]
