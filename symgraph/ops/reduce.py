"""Reductions."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence

import numpy as np

from symgraph import dim
from symgraph.dim import Dim, Dims, Require, Shapes
from symgraph.dtype import COMPLEX64, DTYPES, FLOAT32, FLOAT64, INT64, DType, convert
from symgraph.graph.batch import Batch
from symgraph.kernel.expr import Expr, from_bits, identity, index, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.target import Target
from symgraph.kernel.view import View
from symgraph.ops import math
from symgraph.ops.alloc import ones_like
from symgraph.ops.autodiff.markers import grad_not_implemented
from symgraph.ops.cumulative import cumprod
from symgraph.ops.elemwise import normalize_axes
from symgraph.ops.halves import widely
from symgraph.ops.indexing import cut
from symgraph.ops.join import join
from symgraph.ops.methods import Axes, DTypeLike, Tensor, TensorLike, Tensors
from symgraph.ops.rows import masked_mul, weighted
from symgraph.ops.scalar import ScalarOp
from symgraph.ops.shape import Shape_i, patternbroadcast
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage, TensorOp
from symgraph.ops.ties import GradShare, shares
from symgraph.ops.type import as_tensor_variable, constant, dtype_name, upcast

EMPTY = "cannot reduce axis %d, which is empty in shape {}."
_NO_POSITION = 2**63 - 1

# The scalar ops that can reduce, and what kernels call each.
_COMBINERS = {
    "add": "add",
    "mul": "mul",
    "maximum": "maximum",
    "minimum": "minimum",
    "and_": "and",
    "or_": "or",
    "xor": "xor",
}


def restore_axes(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Put reduced axes back, as broadcastable ones."""
    kept = iter(range(x.ndim))
    return x.dimshuffle(["x" if k in axes else next(kept) for k in range(x.ndim + len(axes))])


class Reduction(TensorOp):
    """Drops the axes in `axis`; None means all of them."""

    axis: Axes
    needs_elements = False  # there is no result for an empty axis

    @property
    def axes(self) -> tuple[int, ...]:
        """`axis` as the op of a node has it: sorted, and counted from the front."""
        assert isinstance(self.axis, tuple), self.axis
        return self.axis

    def _node(self, x: Tensor, dtype: str, /, **settled: str) -> Node:
        """The node's op is a copy with nothing left to default, so that equal reductions compare equal."""
        op = object.__new__(type(self))
        vars(op).update(vars(self), axis=normalize_axes(self.axis, x.ndim), **settled)
        return op.apply_to([x], dtype)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        axes = self.axes
        if self.needs_elements:
            for axis in axes:
                require(dim.less(0, x[axis]), EMPTY % axis, x)
        return [[size for axis, size in enumerate(x) if axis not in axes]]

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        shifted = object.__new__(type(self))
        vars(shifted).update(vars(self), axis=tuple([axis + 1 for axis in self.axes]))
        return shifted.apply_to(batch.inputs, node.out.dtype).outputs


class CAReduce(Reduction):
    """Combine elements with a commutative and associative scalar op, in `acc_dtype`, and give `dtype`."""

    __props__ = ("scalar_op", "axis", "dtype", "acc_dtype")
    takes_halves = True  # so that a total in float64 is rounded only once

    def __init__(
        self, scalar_op: ScalarOp, axis: Axes = None, dtype: DTypeLike = None, acc_dtype: DTypeLike = None
    ) -> None:
        if scalar_op.name not in _COMBINERS:
            raise ValueError(f"CAReduce: cannot reduce with {scalar_op}.")
        self.scalar_op = scalar_op
        self.axis = axis
        self.dtype = dtype
        self.acc_dtype = acc_dtype

    def __str__(self) -> str:
        name = type(self).__name__
        if name.endswith("CAReduce"):
            name += f"{{{self.scalar_op}}}"
        return f"{name}{{axis={self.axis}}}"

    def _dtypes(self, element: DType) -> tuple[DType, DType]:
        """The default result and accumulator."""
        return element, element

    @property
    def _accumulator(self) -> DType:
        return DTYPES[dtype_name(self.acc_dtype)].compute

    def make_node(self, x: TensorLike) -> Node:
        x = as_tensor_variable(x)
        result, accumulator = self._dtypes(x.type.element)
        if self.dtype is not None:
            result = DTYPES[dtype_name(self.dtype)]
            if result.is_continuous:
                accumulator = DTYPES[upcast(accumulator, result)]
        if self.acc_dtype:
            accumulator = self._accumulator
            if not accumulator.is_bool and upcast(x.dtype, accumulator) != accumulator:
                raise TypeError(f"{self}: accumulating {x.dtype} in {accumulator} would lose precision.")
        return self._node(x, result, dtype=dtype_name(result), acc_dtype=dtype_name(accumulator))

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        accumulator = self._accumulator
        x = inputs[0].astype(accumulator.numpy)
        ufunc = self.scalar_op.numpy
        assert isinstance(ufunc, np.ufunc)
        if self.scalar_op.name in ("maximum", "minimum") and not x.size:  # NumPy has no identity for these
            wide = accumulator if accumulator.is_discrete else FLOAT64
            start = from_bits(identity(self.scalar_op.name, wide), wide)
            total = ufunc.reduce(x, self.axes, accumulator.numpy, initial=start)
        else:
            total = ufunc.reduce(x, self.axes, accumulator.numpy)
        output_storage[0][0] = convert(total, node.outputs[0].dtype)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        [x] = inputs
        g = restore_axes(output_grads[0], self.axes)
        name = self.scalar_op.name
        if name == "add":
            return [math.spread(x, g if x.type.element.is_discrete else math.cast(g, x.dtype))]
        if name == "mul":
            return [weighted(g, _product_of_others(x, self.axes))]
        if name in ("maximum", "minimum"):
            return [weighted(g, math.eq(x, restore_axes(outputs[0], self.axes)))]
        return [grad_not_implemented(self, 0, x)]

    def lowers(self, node: Node, device: Target) -> bool:
        """A device without float64 accumulates in float32."""
        accumulator = self._accumulator
        return super().lowers(node, device) and (accumulator in device.dtypes or accumulator.part is FLOAT64)

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        wide = self._accumulator
        if wide not in ctx.target.dtypes:
            wide = COMPLEX64 if wide.is_complex else FLOAT32
        combine = _COMBINERS[self.scalar_op.name]
        return ctx.reduce(x.shape, self.axes, combine, lambda *i: x[i].cast(wide), node.outputs[0].type.element)

    def is_size_arithmetic(self, node: Node) -> bool:
        return node.inputs[0].type.ndim == 1 and self.axes == (0,) and not self.needs_elements

    def as_sizes(self, node: Node, inputs: Sequence[Sequence[Dim]]) -> Sequence[Dim] | None:
        if self.dtype != INT64 or self._accumulator.bits != INT64.bits:
            return None
        if self.scalar_op.name == "add":
            return [dim.wrapped(builtins.sum(inputs[0]), INT64.bits)]
        if self.scalar_op.name == "mul":
            return [dim.wrapped(dim.product(inputs[0]), INT64.bits)]
        return None


def _product_of_others(x: Tensor, axes: Sequence[int]) -> Tensor:
    """For each element, the product of the rest: those before it times those after it.

    Dividing the whole product instead would fail at 0 and infinity, and wherever that product does not fit.
    """
    factors = math.cast(x, x.type.element.accumulator)
    others = ones_like(factors)
    for axis in axes:
        after = _product_before(cut(factors, axis, None, None, -1), axis)
        others *= _product_before(factors, axis) * cut(after, axis, None, None, -1)
        factors = prod(factors, axis, keepdims=True)
    return math.cast(others, x.dtype) if x.type.element.is_continuous else others


def _product_before(x: Tensor, axis: int) -> Tensor:
    delayed = join(axis, ones_like(cut(x, axis, 1)), cut(x, axis, -1))
    return patternbroadcast(cumprod(delayed, axis), x.broadcastable)


class Widening(CAReduce):
    """Works in the accumulator of its input's dtype, and for integers gives that too."""

    def _dtypes(self, element: DType) -> tuple[DType, DType]:
        result = element.accumulator if element.is_discrete else element
        return result, element.accumulator


class Sum(Widening):
    """Add. Integers give 64 bits; float32 is accumulated in float64."""

    def __init__(self, axis: Axes = None, dtype: DTypeLike = None, acc_dtype: DTypeLike = None) -> None:
        super().__init__(math.plus.scalar_op, axis, dtype, acc_dtype)


class Prod(Widening):
    """Multiply."""

    def __init__(
        self, axis: Axes = None, dtype: DTypeLike = None, acc_dtype: DTypeLike = None, no_zeros_in_input: bool = False
    ) -> None:
        super().__init__(math.times.scalar_op, axis, dtype, acc_dtype)


class Max(CAReduce):
    """The largest element, or NaN if there is one. Every tie gets the whole gradient."""

    needs_elements = True

    def __init__(self, axis: Axes = None) -> None:
        super().__init__(math.maximum.scalar_op, axis)


class Min(CAReduce):
    """The smallest element, or NaN if there is one. Every tie gets the whole gradient."""

    needs_elements = True

    def __init__(self, axis: Axes = None) -> None:
        super().__init__(math.minimum.scalar_op, axis)


class All(CAReduce):
    """Whether no element is zero."""

    def __init__(self, axis: Axes = None) -> None:
        super().__init__(math.and_.scalar_op, axis, dtype="bool", acc_dtype="bool")


class Any_(CAReduce):
    """Whether some element is not zero."""

    def __init__(self, axis: Axes = None) -> None:
        super().__init__(math.or_.scalar_op, axis, dtype="bool", acc_dtype="bool")


class Argmax(Reduction):
    """The position of the first largest element, or of the first NaN, counted over `axis` in C order."""

    __props__ = ("axis",)
    needs_elements = True

    def __init__(self, axis: Axes = None) -> None:
        self.axis = axis

    def make_node(self, x: TensorLike) -> Node:
        return self._node(as_tensor_variable(x), "int64")

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        [x] = inputs
        kept = x.ndim - len(self.axes)
        moved = np.moveaxis(x, self.axes, range(kept, x.ndim))
        length = int(np.prod(moved.shape[kept:]))
        output_storage[0][0] = np.asarray(moved.reshape(*moved.shape[:kept], length).argmax(-1))

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        best = ctx.reduce(x.shape, self.axes, "maximum", lambda *i: x[i], keepdims=True)

        def candidate(*i: Expr) -> Expr:
            position = index(0)
            for axis in self.axes:
                position = position * x.shape[axis] + i[axis]
            is_nan = x[i].ne(x[i])
            return where(x[i].eq(best.element(i)) | is_nan, position, _NO_POSITION)

        return ctx.reduce(x.shape, self.axes, "minimum", candidate)


def _apply(op: Reduction, x: TensorLike, keepdims: bool) -> Tensor:
    x = as_tensor_variable(x)
    result = op(x)
    return restore_axes(result, normalize_axes(op.axis, x.ndim)) if keepdims else result


def _selected(x: TensorLike, where: TensorLike | None, otherwise: TensorLike) -> Tensor:
    """`x`, with something that changes no result in place of each element that `where` leaves out."""
    x = as_tensor_variable(x)
    return x if where is None else math.switch(where, x, _number(otherwise, x.dtype))


def _number(value: TensorLike, dtype: str) -> Tensor:
    return constant(value, dtype=dtype) if isinstance(value, int | float) else math.cast(value, dtype)


def sum(
    input: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    keepdims: bool = False,
    acc_dtype: DTypeLike = None,
    *,
    where: TensorLike | None = None,
    initial: TensorLike | None = None,
) -> Tensor:
    """The sum along `axis`, or of everything: of `initial`, if given, and the elements for which `where` holds."""
    total = _apply(Sum(axis, dtype, acc_dtype), _selected(input, where, 0), keepdims)
    return total if initial is None else total + _number(initial, total.dtype)


def prod(
    input: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    keepdims: bool = False,
    acc_dtype: DTypeLike = None,
    no_zeros_in_input: bool = False,
    *,
    where: TensorLike | None = None,
    initial: TensorLike | None = None,
) -> Tensor:
    """The product along `axis`, or of everything. `where` and `initial` are as for `sum`."""
    total = _apply(Prod(axis, dtype, acc_dtype), _selected(input, where, 1), keepdims)
    return total if initial is None else total * _number(initial, total.dtype)


def _extreme(
    op: Max | Min, x: TensorLike, keepdims: bool, ties: str, where: TensorLike | None, initial: TensorLike | None
) -> Tensor:
    x = as_tensor_variable(x)
    axes = normalize_axes(op.axis, x.ndim)
    if initial is None:
        if where is not None:
            raise ValueError(f"{type(op).__name__.lower()}: with `where` it needs `initial`, since none may be left.")
        result = op(x)
    else:
        x = _selected(x, where, initial)
        result = op.scalar_op(CAReduce(op.scalar_op, axes)(x), _number(initial, x.dtype))  # which may be of nothing
    if shares(ties):
        count = sum(math.eq(x, restore_axes(result, axes)), axes)
        result = GradShare()(result, count)
    return restore_axes(result, axes) if keepdims else result


def max(
    x: TensorLike,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    ties: str = "whole",
    where: TensorLike | None = None,
    initial: TensorLike | None = None,
) -> Tensor:
    """The largest element along `axis`, or of everything. `where` and `initial` are as for `sum`.

    Each element that equals it gets the "whole" gradient, or with `ties="share"` an equal share.
    """
    return _extreme(Max(axis), x, keepdims, ties, where, initial)


def min(
    x: TensorLike,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    ties: str = "whole",
    where: TensorLike | None = None,
    initial: TensorLike | None = None,
) -> Tensor:
    """The smallest element along `axis`, or of everything. The options are as for `max`."""
    return _extreme(Min(axis), x, keepdims, ties, where, initial)


def all(x: TensorLike, axis: Axes = None, keepdims: bool = False, *, where: TensorLike | None = None) -> Tensor:
    """Whether no element along `axis` is zero, of those for which `where` holds."""
    return _apply(All(axis), _selected(x, where, 1), keepdims)


def any(x: TensorLike, axis: Axes = None, keepdims: bool = False, *, where: TensorLike | None = None) -> Tensor:
    """Whether some element along `axis` is not zero, of those for which `where` holds."""
    return _apply(Any_(axis), _selected(x, where, 0), keepdims)


def argmax(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The position of the first largest element along `axis`, or in the flattened array."""
    return _apply(Argmax(axis), x, keepdims)


def argmin(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The position of the first smallest element along `axis`, or in the flattened array."""
    x = as_tensor_variable(x)
    opposite = math.invert(x) if x.type.element.is_discrete else math.neg(x)  # negating an integer may wrap
    return argmax(opposite, axis, keepdims)


def max_and_argmax(a: TensorLike, axis: Axes = None, keepdims: bool = False, *, ties: str = "whole") -> list[Tensor]:
    """`max` and `argmax`."""
    return [max(a, axis, keepdims, ties=ties), argmax(a, axis, keepdims)]


def ptp(a: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest element less the smallest."""
    return max(a, axis, keepdims) - min(a, axis, keepdims)


def norm(x: TensorLike, L: float, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The `L`-norm of the elements along `axis`, or of all of them. `L` = 0 counts those that are not zero.

    Where all are zero, so is the gradient.
    """
    x = as_tensor_variable(x)
    if x.type.element.is_half:
        return widely(lambda wide: norm(wide, L, axis, keepdims), x)
    magnitudes = math.abs_(x)
    if np.inf == L:
        return max(magnitudes, axis, keepdims)
    if -np.inf == L:
        return min(magnitudes, axis, keepdims)
    dtype = magnitudes.dtype
    if magnitudes.type.element.is_discrete:
        dtype = upcast(dtype, "float32")
    if L == 0:
        magnitudes = math.neq(magnitudes, 0)
    magnitudes = math.cast(magnitudes, dtype)
    if L in (0, 1):
        return sum(magnitudes, axis, keepdims=keepdims)
    if L == 2:
        return math.sqrt(sum(_square_under_root(x if x.type.element.is_float else magnitudes), axis, keepdims=keepdims))
    powers = math.switch(math.eq(magnitudes, 0), 0, magnitudes) ** L  # an element that is 0 gets no gradient
    total = sum(powers, axis, keepdims=keepdims)
    return total ** math.inv(math.cast(L, total.dtype))


def _square_under_root(x: Tensor) -> Tensor:
    """x * x, whose gradient at 0 is 0 even though the root's slope is infinite."""
    return masked_mul(x, x)


def _count(x: Tensor, axis: Axes, keepdims: bool, where: TensorLike | None) -> Tensor:
    """How many elements go into each result."""
    if where is not None:
        return sum(math.second(x, math.cast(where, "bool")), axis, keepdims=keepdims)
    sizes = [Shape_i(k)(x) for k in normalize_axes(axis, x.ndim)]
    return math.mul(*sizes) if sizes else math.mul(1)


def mean(
    input: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    op: bool = False,
    keepdims: bool = False,
    acc_dtype: DTypeLike = None,
    *,
    where: TensorLike | None = None,
) -> Tensor:
    """The average along `axis`, or of everything, of the elements for which `where` holds. Integers give float64."""
    x = as_tensor_variable(input)
    natural = FLOAT64 if x.type.element.is_discrete else x.type.element
    result = natural if dtype is None else DTYPES[dtype_name(dtype)]
    working = result.compute if result.is_continuous else natural.compute
    total = sum(x, axis, working, keepdims, acc_dtype, where=where)
    return math.cast(total / math.cast(_count(x, axis, keepdims, where), working), result)


def _variance(
    x: Tensor,
    axis: Axes,
    ddof: float,
    keepdims: bool,
    corrected: bool,
    where: TensorLike | None,
    square: Callable[[Tensor], Tensor],
) -> Tensor:
    def squared_size(x: Tensor) -> Tensor:
        return square(math.abs_(x) if x.type.element.is_complex else x)

    centred = _selected(x - mean(x, axis, keepdims=True, where=where), where, 0)
    total = sum(squared_size(centred), axis, keepdims=keepdims)
    count = _count(x, axis, keepdims, where)
    if corrected:  # takes out the rounding error of the mean
        residue = sum(centred, axis, keepdims=keepdims)
        total = total - squared_size(residue) / math.cast(count, total.dtype)
    return total / math.cast(math.maximum(count - ddof, 0) if ddof else count, total.dtype)


def _degrees_lost(ddof: float, correction: float | None) -> float:
    if correction is None:
        return ddof
    if ddof:
        raise ValueError(f"ddof and correction are two names for one number, but both are given: {ddof}, {correction}.")
    return correction


def _in_floats(x: TensorLike, dtype: DTypeLike) -> TensorLike:
    if dtype is None:
        return x
    if DTYPES[dtype_name(dtype)].is_discrete:
        raise TypeError(f"A variance cannot be worked out in {dtype_name(dtype)}.")
    return math.cast(x, dtype)


def var(
    input: TensorLike,
    axis: Axes = None,
    ddof: float = 0,
    keepdims: bool = False,
    corrected: bool = False,
    *,
    dtype: DTypeLike = None,
    where: TensorLike | None = None,
    correction: float | None = None,
) -> Tensor:
    """The variance along `axis`, or of everything, with divisor n - `ddof`, which is also called `correction`."""
    lost = _degrees_lost(ddof, correction)
    x = _in_floats(input, dtype)
    return widely(lambda x: _variance(x, axis, lost, keepdims, corrected, where, math.sqr), x)


def std(
    input: TensorLike,
    axis: Axes = None,
    ddof: float = 0,
    keepdims: bool = False,
    corrected: bool = False,
    *,
    dtype: DTypeLike = None,
    where: TensorLike | None = None,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`. Where no element differs from the mean, its gradient is 0."""
    lost = _degrees_lost(ddof, correction)
    x = _in_floats(input, dtype)
    return widely(lambda x: math.sqrt(_variance(x, axis, lost, keepdims, corrected, where, _square_under_root)), x)
