"""Reductions."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph import dim
from symgraph.graph.basic import Apply
from symgraph.graph.op import Op
from symgraph.kernel.expr import from_bits, identity, index, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops import math
from symgraph.ops.autodiff.markers import grad_not_implemented
from symgraph.ops.elemwise import normalize_axes, output
from symgraph.ops.scalar import ScalarOp, floating
from symgraph.ops.shape import Shape_i
from symgraph.ops.type import as_tensor_variable, discrete_dtypes, dtype_name, upcast

EMPTY = "cannot reduce axis %d, which is empty in shape {}."


def restore_axes(x: Any, axes: Sequence[int]) -> Any:
    """Put reduced axes back, as broadcastable ones."""
    kept = iter(range(x.ndim))
    return x.dimshuffle(["x" if k in axes else next(kept) for k in range(x.ndim + len(axes))])


class Reduction(Op):
    """Drops the axes in `axis`; None means all of them."""

    axis: Any
    needs_elements = False  # there is no result for an empty axis

    def _node(self, x: Any, dtype: str, /, **settled: Any) -> Apply:
        """The node's op is a copy with nothing left to default, so that equal reductions compare equal."""
        op = object.__new__(type(self))
        vars(op).update(vars(self), axis=normalize_axes(self.axis, x.ndim), **settled)
        return Apply(op, [x], [output(dtype, [one for k, one in enumerate(x.broadcastable) if k not in op.axis])])

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [[size for k, size in enumerate(shapes[0]) if k not in self.axis]]

    def _check(self, shape: Any, ctx: Lowering | None = None) -> None:
        for axis in self.axis if self.needs_elements else ():
            if ctx is not None:
                ctx.require(dim.less(0, shape[axis]), EMPTY % axis, shape)
            elif not shape[axis]:
                raise ValueError((EMPTY % axis).format(shape))


class CAReduce(Reduction):
    """Combine elements with a commutative and associative scalar op, in `acc_dtype`, and give `dtype`."""

    __props__ = ("scalar_op", "axis", "dtype", "acc_dtype")

    def __init__(self, scalar_op: ScalarOp, axis: Any = None, dtype: Any = None, acc_dtype: Any = None) -> None:
        if scalar_op.name not in ("add", "mul", "maximum", "minimum", "and_", "or_", "xor"):
            raise ValueError(f"CAReduce: cannot reduce with {scalar_op}.")
        self.scalar_op, self.axis, self.dtype, self.acc_dtype = scalar_op, axis, dtype, acc_dtype

    def __str__(self) -> str:
        name = type(self).__name__
        return f"{name}{f'{{{self.scalar_op}}}' if name.endswith('CAReduce') else ''}{{axis={self.axis}}}"

    def _dtypes(self, dtype: str) -> tuple[str, str]:
        """The default result and accumulator."""
        return dtype, dtype

    def make_node(self, x: Any) -> Apply:
        x = as_tensor_variable(x)
        dtype, accumulator = self._dtypes(x.dtype)
        if self.dtype is not None:
            dtype = dtype_name(self.dtype)
            accumulator = accumulator if dtype in discrete_dtypes else upcast(accumulator, dtype)
        accumulator = dtype_name(self.acc_dtype or accumulator)
        if self.acc_dtype and accumulator != "bool" and upcast(x.dtype, accumulator) != accumulator:
            raise TypeError(f"{self}: accumulating {x.dtype} in {accumulator} would lose precision.")
        return self._node(x, dtype, dtype=dtype, acc_dtype=accumulator)

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        self._check(inputs[0].shape)
        combine, start = self.scalar_op.name.rstrip("_"), {}
        if combine in ("maximum", "minimum") and not inputs[0].size:
            wide = self.acc_dtype if self.acc_dtype in discrete_dtypes else "float64"
            start = {"initial": from_bits(identity(combine, wide), wide)}
        total = self.scalar_op.numpy.reduce(inputs[0].astype(self.acc_dtype), self.axis, self.acc_dtype, **start)  # type: ignore[attr-defined]
        output_storage[0][0] = np.asarray(total).astype(self.dtype)

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        [x], name, g = inputs, self.scalar_op.name, restore_axes(output_grads[0], self.axis)
        if name == "add":
            return [math.spread(x, g if x.dtype in discrete_dtypes else math.cast(g, x.dtype))]
        if name in ("maximum", "minimum"):
            return [g * math.eq(x, restore_axes(outputs[0], self.axis))]
        return [g * _product_of_others(x, self.axis) if name == "mul" else grad_not_implemented(self, 0, x)]

    def lowers(self, node: Apply, device: Any) -> bool:
        return super().lowers(node, device) and (self.acc_dtype in device.dtypes or self.acc_dtype == "float64")

    def lower_to(self, ctx: Lowering, node: Apply, x: View) -> View:
        self._check(x.shape, ctx)
        wide = self.acc_dtype if self.acc_dtype in ctx.device.dtypes else "float32"
        return ctx.reduce(x.shape, self.axis, self.scalar_op.name.rstrip("_"), lambda *i: x[i].cast(wide), self.dtype)

    def is_size_arithmetic(self, node: Apply) -> bool:
        return node.inputs[0].type.ndim == 1 and self.axis == (0,) and not self.needs_elements

    def as_sizes(self, node: Apply, inputs: Any) -> Any:
        function: Any = {"add": builtins.sum, "mul": dim.product}.get(self.scalar_op.name)
        return [function(inputs[0])] if function and self.dtype == "int64" else None


def _product_of_others(x: Any, axes: Sequence[int]) -> Any:
    """For each element, the product of the rest. No zero is divided by, and it has the right slope at zeros too."""
    zero = math.eq(x, 0)
    safe, at_zeros = math.switch(zero, 1, x), math.switch(zero, x, 0)
    others = sum(zero, axes, keepdims=True) - zero
    lone = sum(at_zeros, axes, keepdims=True) - at_zeros  # the one other zero, as a function of x
    return prod(safe, axes, keepdims=True) / safe * math.switch(math.eq(others, 0), 1, lone * math.eq(others, 1))


class Widening(CAReduce):
    def _dtypes(self, dtype: str) -> tuple[str, str]:
        if dtype in discrete_dtypes:
            return ("uint64", "uint64") if dtype[0] == "u" else ("int64", "int64")
        return dtype, "float32" if dtype == "float16" else upcast(dtype, "float64")


class Sum(Widening):
    """Add. Integers give 64 bits; float32 is accumulated in float64."""

    def __init__(self, axis: Any = None, dtype: Any = None, acc_dtype: Any = None) -> None:
        super().__init__(math.plus.scalar_op, axis, dtype, acc_dtype)


class Prod(Widening):
    """Multiply."""

    def __init__(
        self, axis: Any = None, dtype: Any = None, acc_dtype: Any = None, no_zeros_in_input: bool = False
    ) -> None:
        super().__init__(math.times.scalar_op, axis, dtype, acc_dtype)


class Max(CAReduce):
    """The largest element, or NaN if there is one. Every tie gets the whole gradient."""

    needs_elements = True

    def __init__(self, axis: Any = None) -> None:
        super().__init__(math.maximum.scalar_op, axis)


class Min(CAReduce):
    """The smallest element, or NaN if there is one. Every tie gets the whole gradient."""

    needs_elements = True

    def __init__(self, axis: Any = None) -> None:
        super().__init__(math.minimum.scalar_op, axis)


class All(CAReduce):
    """Whether no element is zero."""

    def __init__(self, axis: Any = None) -> None:
        super().__init__(math.and_.scalar_op, axis, "bool", "bool")


class Any_(CAReduce):
    """Whether some element is not zero."""

    def __init__(self, axis: Any = None) -> None:
        super().__init__(math.or_.scalar_op, axis, "bool", "bool")


class Argmax(Reduction):
    """The position of the first largest element, or of the first NaN, counted over `axis` in C order."""

    __props__ = ("axis",)
    needs_elements = True

    def __init__(self, axis: Any = None) -> None:
        self.axis = axis

    def make_node(self, x: Any) -> Apply:
        return self._node(as_tensor_variable(x), "int64")

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        [x] = inputs
        self._check(x.shape)
        moved = np.moveaxis(x, self.axis, range(-len(self.axis), 0))
        length = np.prod([x.shape[k] for k in self.axis], dtype=int)
        output_storage[0][0] = np.asarray(moved.reshape(*moved.shape[: x.ndim - len(self.axis)], length).argmax(-1))

    def lower_to(self, ctx: Lowering, node: Apply, x: View) -> View:
        self._check(x.shape, ctx)
        best = ctx.reduce(x.shape, self.axis, "maximum", lambda *i: x[i], keepdims=True)

        def candidate(*i: Any) -> Any:
            position = index(0)
            for axis in self.axis:
                position = position * x.shape[axis] + i[axis]
            return where(x[i].eq(best.element(i)) | x[i].ne(x[i]), position, 2**63 - 1)

        return ctx.reduce(x.shape, self.axis, "minimum", candidate)


def _apply(op: Reduction, x: Any, keepdims: bool) -> Any:
    result = op(x)
    return restore_axes(result, result.owner.op.axis) if keepdims else result


def sum(input: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, acc_dtype: Any = None) -> Any:
    """The sum along `axis`, or of everything."""
    return _apply(Sum(axis, dtype, acc_dtype), input, keepdims)


def prod(
    input: Any,
    axis: Any = None,
    dtype: Any = None,
    keepdims: bool = False,
    acc_dtype: Any = None,
    no_zeros_in_input: bool = False,
) -> Any:
    """The product along `axis`, or of everything."""
    return _apply(Prod(axis, dtype, acc_dtype), input, keepdims)


def max(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The largest element along `axis`, or of everything."""
    return _apply(Max(axis), x, keepdims)


def min(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The smallest element along `axis`, or of everything."""
    return _apply(Min(axis), x, keepdims)


def all(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """Whether no element along `axis` is zero."""
    return _apply(All(axis), x, keepdims)


def any(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """Whether some element along `axis` is not zero."""
    return _apply(Any_(axis), x, keepdims)


def argmax(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The position of the first largest element along `axis`, or in the flattened array."""
    return _apply(Argmax(axis), x, keepdims)


def argmin(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The position of the first smallest element along `axis`, or in the flattened array."""
    x = as_tensor_variable(x)
    return argmax(math.invert(x) if x.dtype in discrete_dtypes else math.neg(x), axis, keepdims)


def max_and_argmax(a: Any, axis: Any = None, keepdims: bool = False) -> list[Any]:
    """`max` and `argmax`."""
    return [max(a, axis, keepdims), argmax(a, axis, keepdims)]


def ptp(a: Any, axis: Any = None) -> Any:
    """The largest element less the smallest."""
    return max(a, axis) - min(a, axis)


def norm(x: Any, L: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The `L`-norm of the elements along `axis`, or of all of them. `L` = 0 counts those that are not zero."""
    sizes = math.abs_(x)
    if L in (np.inf, -np.inf):
        return (max if L > 0 else min)(sizes, axis, keepdims)
    sizes = math.cast(math.neq(sizes, 0) if L == 0 else sizes, floating(sizes.dtype)[1])
    if L in (0, 1):
        return sum(sizes, axis, keepdims=keepdims)
    total = sum(sizes**L, axis, keepdims=keepdims)
    return math.sqrt(total) if L == 2 else total ** math.inv(math.cast(L, total.dtype))


def _count(x: Any, axis: Any) -> Any:
    return math.mul(*[Shape_i(k)(x) for k in normalize_axes(axis, x.ndim)] or [1])


def mean(
    input: Any, axis: Any = None, dtype: Any = None, op: bool = False, keepdims: bool = False, acc_dtype: Any = None
) -> Any:
    """The average along `axis`, or of everything. That of integers is float64."""
    x = as_tensor_variable(input)
    working = {"float16": "float32"}.get(x.dtype, "float64" if x.dtype in discrete_dtypes else x.dtype)
    working = working if dtype is None or dtype_name(dtype) in discrete_dtypes else upcast(dtype_name(dtype), "float32")
    average = sum(x, axis, working, keepdims, acc_dtype) / math.cast(_count(x, axis), working)
    return math.cast(average, dtype or (x.dtype if x.dtype == "float16" else working))


def var(input: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False, corrected: bool = False) -> Any:
    """The variance along `axis`, or of everything, with divisor n - `ddof`."""
    x = as_tensor_variable(input)
    centred = x - mean(x, axis, keepdims=True)
    squares = math.sqr(math.abs_(centred) if centred.dtype[0] == "c" else centred)
    total, count = sum(squares, axis, keepdims=keepdims), _count(x, axis)
    if corrected:  # takes out the rounding error of the mean
        total = total - math.sqr(abs(sum(centred, axis, keepdims=keepdims))) / math.cast(count, total.dtype)
    return total / math.cast(count - ddof, total.dtype)


def std(input: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False, corrected: bool = False) -> Any:
    """The square root of `var`."""
    return math.sqrt(var(input, axis, ddof, keepdims, corrected))
