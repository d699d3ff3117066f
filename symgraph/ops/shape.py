"""Ops that read or change shapes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import NoReturn

import numpy as np

from symgraph import dim, ops
from symgraph.dim import Dim, Dims, Require, Shapes
from symgraph.dtype import INT64, UINT64
from symgraph.errors import ShapeError
from symgraph.graph.basic import Apply, Variable, dense_type
from symgraph.graph.batch import Batch
from symgraph.graph.compound import is_compound
from symgraph.graph.op import SymbolicShape
from symgraph.kernel.expr import Expr, index, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.target import Target
from symgraph.kernel.view import View
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.elemwise import normalize_axes, normalize_axis, pad_left
from symgraph.ops.math import cast, maximum, minimum, switch
from symgraph.ops.methods import Axes, Integer, Tensor, TensorLike, Tensors
from symgraph.ops.static import get_vector_length, static_elements
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage, TensorOp, made_by
from symgraph.ops.type import Pattern, Sizes, TensorType, as_pattern, as_static_shape, as_tensor_variable, constant

UNEXPECTED = "expected shape {}, got {}."


class SizedOp(TensorOp):
    """An op whose inputs from `first_size` on are sizes: they stay on the host and have no gradient."""

    first_size = 1

    def size_inputs(self, node: Node) -> Sequence[int]:
        return range(self.first_size, len(node.inputs))

    def connection_pattern(self, node: Node) -> list[list[bool]]:
        return [[k < self.first_size] * len(node.outputs) for k in range(len(node.inputs))]

    def with_sizes(self, grads: Gradients, inputs: Tensors) -> Gradients:
        """The gradients of the other inputs, followed by those of the sizes."""
        return [*grads, *(disconnected() for _ in inputs[self.first_size :])]


def as_int64(x: TensorLike) -> Tensor:
    """Sizes or positions as int64. One that is too large for that becomes the largest, and not negative."""
    x = as_tensor_variable(x)
    if x.dtype == UINT64:
        x = minimum(x, np.uint64(np.iinfo(INT64).max))
    return cast(x, INT64)


def as_size(value: TensorLike, op: object) -> Tensor:
    """A signed integer scalar variable, which can be negated and mixed with shapes. An error blames `op`."""
    size = constant(value, dtype="int64") if isinstance(value, int | np.integer) else as_tensor_variable(value)
    if not size.type.element.is_integer or size.ndim:
        raise TypeError(f"{op}: a size must be an integer scalar, but {value} is a {size.type}.")
    return as_int64(size) if size.type.element.is_unsigned else size


def as_sizes(shape: TensorLike, op: object) -> list[Tensor]:
    """A shape, given as a size, a sequence of them or a vector of known length, as integer scalars."""
    if isinstance(shape, Variable):
        given = as_tensor_variable(shape)
        sizes: Iterable[TensorLike] = list(given) if given.ndim == 1 else [given]
    else:
        sizes = shape if np.iterable(shape) else [shape]
    return [as_size(size, op) for size in sizes]


class ShapeReader(TensorOp):
    """Reads metadata only, so its input may be on any device and need never be computed."""

    reads_shape_only = True

    def _input(self, x: TensorLike) -> tuple[Tensor, int]:
        """The input and its rank. Any variable with a rank will do for a tensor, such as a sparse matrix."""
        if not (isinstance(x, Variable) and hasattr(x.type, "ndim")):
            x = as_tensor_variable(x)
        return x, x.type.ndim  # type: ignore[return-value, attr-defined]

    def connection_pattern(self, node: Node) -> list[list[bool]]:
        return [[False]]

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return [disconnected()]

    def lowers(self, node: Node, device: Target) -> bool:
        return self.is_size_arithmetic(node)

    def is_size_arithmetic(self, node: Node) -> bool:
        return dense_type(node.inputs[0]) is not None or is_compound(node.inputs[0])


class Shape(ShapeReader):
    """The shape of a tensor, as an int64 vector."""

    __props__ = ()

    def make_node(self, x: TensorLike) -> Node:
        return self.apply_to([self._input(x)[0]], "int64", broadcastable={0: False})

    def shapes(self, require: Require, x: Dims) -> Shapes:
        return [[len(x)]]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = np.array(np.shape(inputs[0]), "int64")

    def as_sizes(self, node: Node, inputs: Sequence[Sequence[Dim]]) -> Sequence[Dim]:
        return inputs[0]

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        return [self(*batch.inputs)[1:]]

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        return _vector(ctx, [index(size) for size in x.shape], "int64")


class Shape_i(ShapeReader):
    """The size of axis `i`, as an int64 scalar."""

    __props__ = ("i",)

    def __init__(self, i: int) -> None:
        self.i = int(i)

    def __str__(self) -> str:
        return f"Shape_i{{{self.i}}}"

    def make_node(self, x: TensorLike) -> Node:
        x, ndim = self._input(x)
        if not 0 <= self.i < ndim:
            raise TypeError(f"{self}: {x} has only {ndim} dimensions.")
        return self.apply_to([x], "int64")

    def shapes(self, require: Require, x: Dims) -> Shapes:
        return [()]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = np.array(np.shape(inputs[0])[self.i], "int64")

    def as_sizes(self, node: Node, inputs: Sequence[Sequence[Dim]]) -> Sequence[Dim]:
        return [inputs[0][self.i]]

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        return [Shape_i(self.i + 1)(*batch.inputs)]

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        return ctx.map((), lambda: index(x.shape[self.i]))


shape = Shape()


def _vector(ctx: Lowering, elements: Sequence[Expr], dtype: str) -> View:
    if not elements:
        return ctx.full([0], 0, dtype)

    def element(i: Expr) -> Expr:
        chosen = elements[0]
        for position in range(1, len(elements)):
            chosen = where(i.eq(position), elements[position], chosen)
        return chosen

    return ctx.map([len(elements)], element)


class MakeVector(TensorOp):
    """Pack scalars into a vector."""

    __props__ = ("dtype",)
    MOST_SELECTED = 16  # the elements of a longer vector are stored one by one
    takes_halves = True

    def __init__(self, dtype: str = "int64") -> None:
        self.dtype = dtype

    def make_node(self, *scalars: TensorLike) -> Node:
        inputs = [cast(value, self.dtype) for value in scalars]
        if any(x.ndim for x in inputs):
            raise TypeError(f"{self}: expected scalars, got ranks {[x.ndim for x in inputs]}.")
        return self.apply_to(inputs, self.dtype)

    def shapes(self, require: Require, *scalars: Dims) -> Shapes:
        return [[len(scalars)]]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = np.array(inputs, self.dtype)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return [output_grads[0][k] for k in range(len(inputs))]

    def is_size_arithmetic(self, node: Node) -> bool:
        return True

    def as_sizes(self, node: Node, inputs: Sequence[Sequence[Dim]]) -> Sequence[Dim]:
        return [value for [value] in inputs]

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        return [ops.join.stack([batch.stacked(position) for position in range(node.nin)], axis=1)]

    def lower_to(self, ctx: Lowering, node: Node, *scalars: View) -> View:
        if len(scalars) <= self.MOST_SELECTED:
            return _vector(ctx, [x[()] for x in scalars], self.dtype)
        out = ctx.empty(ctx.shapes[0], self.dtype)
        for k, x in enumerate(scalars):
            ctx.assign(out.pick(0, k), x)
        return out


make_vector = MakeVector()


def as_shape_vector(value: TensorLike, op: object) -> Tensor:
    """A shape, given as a size, a sequence of them or a vector, as an integer vector."""
    if isinstance(value, Variable) and (vector := as_tensor_variable(value)).ndim == 1:
        if not vector.type.element.is_integer:
            raise TypeError(f"{op}: a shape must be of integers, not {vector.dtype}.")
        return as_int64(vector) if vector.type.element.is_unsigned else vector
    return make_vector(*as_sizes(value, op))


def sizes_of(x: Tensor) -> list[Tensor]:
    """The size of each axis."""
    return [Shape_i(axis)(x) for axis in range(x.ndim)]


def _elements(sizes: Tensor, count: int) -> list[Tensor]:
    """The elements of a vector that must have `count`."""
    packing = made_by(sizes, MakeVector)
    if packing is not None and packing.nin == count:
        return [as_int64(size) for size in packing.inputs]
    if len(static_elements(sizes) or ()) != count:
        sizes = specify_shape(sizes, [count])
    return [as_int64(sizes[k]) for k in range(count)]


class Reshape(SizedOp):
    """The same elements in C order, in a shape of rank `ndim`. One size may be -1."""

    __props__ = ("ndim",)
    takes_halves = True

    def __init__(self, ndim: int, name: str | None = None) -> None:
        self.ndim = int(ndim)

    def make_node(self, x: TensorLike, new_shape: TensorLike) -> Node:
        x = as_tensor_variable(x)
        new_shape = as_shape_vector(new_shape, self)
        known = static_elements(new_shape) or [None] * self.ndim
        if len(known) != self.ndim:
            raise ValueError(f"{self}: the new shape has {len(known)} sizes.")
        # As in Theano, a -1 is never broadcastable, even where it can only be 1.
        return self.apply_to([x, new_shape], x.dtype, broadcastable={k: False for k, n in enumerate(known) if n != 1})

    def shapes(self, require: Require, x: Dims, _: Dims) -> Shapes:
        asked = require.sizes(1, self.ndim)
        total = dim.product(x)
        is_rest = [dim.less(size, 0) for size in asked]
        given = [dim.maximum(size, 0) for size in asked]
        others = dim.product(dim.select(flag, 1, size) for flag, size in zip(is_rest, given, strict=True))
        rest = 0 if others == 0 else total // others
        sizes = [dim.select(flag, rest, size) for flag, size in zip(is_rest, given, strict=True)]
        in_range = dim.product(dim.at_most(-1, size) for size in asked)
        determined = dim.at_most(sum(is_rest), dim.less(0, others))  # one -1 at most, and none beside a 0
        fits = in_range * determined * dim.equal(dim.product(sizes), total)
        require(fits, "cannot reshape an array of shape {} to {}.", x, asked)
        return [sizes]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = np.reshape(inputs[0], inputs[1])

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return self.with_sizes([reshape(output_grads[0], shape(inputs[0]), inputs[0].ndim)], inputs)

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        x, new_shape = batch.inputs
        sizes = _elements(new_shape, self.ndim)
        # A -1 is worked out here, since a stack of no examples would leave it open.
        total = functools.reduce(operator.mul, sizes_of(x)[1:], constant(1, dtype="int64"))
        others = functools.reduce(operator.mul, [maximum(size, -size) for size in sizes], constant(1, dtype="int64"))
        rest = total // maximum(others, 1)
        is_known = [size is not None and size >= 0 for size in static_elements(new_shape) or [None] * self.ndim]
        filled = [n if known else switch(n < 0, -n * rest, n) for n, known in zip(sizes, is_known, strict=True)]
        return [reshape(x, [batch.size, *filled])]

    def lower_to(self, ctx: Lowering, node: Node, x: View, _: None) -> View:
        # The rule has checked this. Knowing it lets the two share memory, however the new sizes were worked out.
        find = ctx.facts.find
        ctx.facts.unite(dim.product(map(find, x.shape)), dim.product(map(find, ctx.shapes[0])))
        return ctx.reshape(x, [ctx.facts.find(size) for size in ctx.shapes[0]])


def reshape(
    x: TensorLike,
    newshape: TensorLike | None = None,
    ndim: int | None = None,
    *,
    shape: TensorLike | None = None,
    copy: bool | None = None,
) -> Tensor:
    """`x` in `newshape`, which NumPy calls `shape`. `ndim` is needed only when that is a vector of unknown length.

    `copy` has no effect, since no variable is ever changed.
    """
    given = [value for value in (newshape, shape) if value is not None]
    if len(given) != 1:
        raise TypeError(f"reshape: expected one shape, but got {len(given)}.")
    newshape = as_shape_vector(given[0], "reshape")
    if ndim is None:
        try:
            ndim = get_vector_length(newshape)
        except ValueError:
            raise ValueError(f"reshape: the length of {newshape} is not known, so pass ndim.") from None
    return Reshape(ndim)(x, newshape)


def flatten(x: TensorLike, ndim: int | None = None, outdim: int | None = None) -> Tensor:
    """Keep the first `ndim` - 1 axes, and join the rest into one."""
    x = as_tensor_variable(x)
    if ndim is None:
        ndim = 1 if outdim is None else outdim
    if not 1 <= ndim <= max(x.ndim, 1):
        raise ValueError(f"flatten: ndim must be from 1 to {max(x.ndim, 1)}, not {ndim}.")
    if ndim == x.ndim:
        return x
    sizes = [Shape_i(k)(x) for k in range(x.ndim)]
    kept = ndim - 1
    joined = functools.reduce(operator.mul, sizes[kept:]) if sizes else 1
    pattern = (*x.broadcastable[:kept], all(x.broadcastable[kept:]))
    return patternbroadcast(reshape(x, [*sizes[:kept], joined]), pattern)


def join_axes(x: Tensor, axis: int) -> Tensor:
    """`x` with `axis` and the next as one."""
    sizes = sizes_of(x)
    return reshape(x, [*sizes[:axis], sizes[axis] * sizes[axis + 1], *sizes[axis + 2 :]])


def split_axis(x: Tensor, axis: int, outer: Tensor, inner: Tensor) -> Tensor:
    """`x` with two axes of the given sizes in place of one."""
    sizes = sizes_of(x)
    return reshape(x, [*sizes[:axis], outer, inner, *sizes[axis + 1 :]])


class Rebroadcast(TensorOp):
    """Change which axes are broadcastable, given as (axis, flag) pairs. One that becomes so must have size 1."""

    __props__ = ("axis",)
    repeats_input = 0

    def __init__(self, *axis: tuple[int, bool]) -> None:
        self.axis = tuple(sorted((int(k), bool(flag)) for k, flag in axis))

    def make_node(self, x: TensorLike) -> Node:
        x = as_tensor_variable(x)
        flags = dict(self.axis)
        normalize_axes(list(flags), x.ndim)
        return self.apply_to([x], x.dtype, broadcastable=flags)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        for axis, flag in self.axis:
            if flag:
                require.same(
                    x[axis], 1, f"axis {axis} is broadcastable, so must have size 1, but the shape is {{}}.", x
                )
        return [x]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = inputs[0]

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return [patternbroadcast(output_grads[0], inputs[0].broadcastable)]

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        return [patternbroadcast(batch.inputs[0], (False, *node.out.broadcastable))]

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        return x


def patternbroadcast(x: TensorLike, broadcastable: Pattern) -> Tensor:
    """`x` with exactly these axes broadcastable."""
    x = as_tensor_variable(x)
    pattern = as_pattern(broadcastable)
    if len(pattern) != x.ndim:
        raise ValueError(f"patternbroadcast: {x} has {x.ndim} dimensions, but the pattern is {broadcastable}.")
    changes = [(k, flag) for k, flag in enumerate(pattern) if flag != x.broadcastable[k]]
    return Rebroadcast(*changes)(x) if changes else x


def _mark(x: TensorLike, axes: Sequence[int], flag: bool) -> Tensor:
    x = as_tensor_variable(x)
    chosen = normalize_axes(axes, x.ndim)
    return patternbroadcast(x, [flag if k in chosen else one for k, one in enumerate(x.broadcastable)])


def addbroadcast(x: TensorLike, *axes: int) -> Tensor:
    """Declare `axes`, which must have size 1, broadcastable."""
    return _mark(x, axes, True)


def unbroadcast(x: TensorLike, *axes: int) -> Tensor:
    """Declare `axes` not broadcastable."""
    return _mark(x, axes, False)


def _expect(require: Require, x: Dims, expected: Dims) -> list[Dim]:
    """Checking is these ops' whole purpose, so they make a check that even an inferred shape keeps."""
    pairs = list(zip(expected, x, strict=True))
    require(dim.product(dim.equal(*pair) for pair in pairs), UNEXPECTED, expected, x, kind=AssertionError)
    return [require.same(*pair, UNEXPECTED, expected, x, kind=AssertionError) for pair in pairs]


class SpecifyShape(SizedOp):
    """`specify_shape(x, shape)`: `x`, checked to have that shape, where None stands for any size.

    Sizes that are known as the graph is built join the result's type. Its broadcastable axes are those of `x`.
    """

    __props__ = ()
    takes_halves = True

    def make_node(self, x: TensorLike, expected: TensorLike | Sequence[Integer | None]) -> Node:
        x = as_tensor_variable(x)
        if isinstance(expected, list | tuple):
            if len(expected) != x.ndim:
                raise ValueError(f"{self}: {x} has {x.ndim} dimensions, but the shape is {tuple(expected)}.")
            expected = [Shape_i(k)(x) if size is None else size for k, size in enumerate(expected)]
        inputs = [x, as_shape_vector(expected, self)]  # type: ignore[arg-type]  # the Nones are gone
        return self.apply_to(inputs, x.dtype, broadcastable=dict(enumerate(x.broadcastable)), gives_sizes=True)

    def shapes(self, require: Require, x: Dims, _: Dims) -> Shapes:
        return [_expect(require, x, tuple(map(require.natural, require.sizes(1, len(x)))))]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = inputs[0]

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return self.with_sizes(output_grads, inputs)

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        x, expected = batch.inputs
        return [self(x, [None, *_elements(expected, node.out.ndim)])]

    def lower_to(self, ctx: Lowering, node: Node, x: View, _: None) -> View:
        return x


specify_shape = SpecifyShape()


class WithSizes(TensorOp):
    """Converts to the type that has exactly the sizes `shape`. New ones are checked, and others forgotten."""

    __props__ = ("shape",)
    takes_halves = True

    def __init__(self, shape: Sizes) -> None:
        self.shape = as_static_shape(shape)

    def __str__(self) -> str:
        return f"{type(self).__name__}{{{', '.join(map(str, self.shape))}}}"

    def make_node(self, x: TensorLike) -> Node:
        x = as_tensor_variable(x)
        return Apply(self, [x], [x.type.clone(shape=self.shape).make_variable()])

    def shapes(self, require: Require, x: Dims) -> Shapes:
        expected = tuple([own if size is None else size for own, size in zip(x, self.shape, strict=True)])
        return [_expect(require, x, expected)]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = inputs[0]

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return output_grads

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        [x] = batch.inputs
        return [WithSizes((x.type.shape[0], *self.shape))(x)]

    def lower_to(self, ctx: Lowering, node: Node, x: View) -> View:
        return x


def with_axes_of(x: TensorLike, kind: TensorType) -> Tensor:
    """`x` with the broadcastable axes and the sizes of `kind`. What that claims is checked when the function runs."""
    x = patternbroadcast(x, kind.broadcastable)
    return x if x.type.shape == kind.shape else WithSizes(kind.shape)(x)


class Assert(TensorOp):
    """Pass the first input through, and raise `exception` unless all the other inputs, scalars, are true."""

    __props__ = ("msg", "exception")
    takes_halves = True

    def __init__(self, msg: str = "an assertion failed.", exception: type[Exception] = AssertionError) -> None:
        self.msg = msg
        self.exception = exception

    def __str__(self) -> str:
        return type(self).__name__

    def make_node(self, value: TensorLike, *conditions: TensorLike) -> Node:
        inputs = [as_tensor_variable(x) for x in (value, *conditions)]
        if any(x.ndim for x in inputs[1:]):
            raise TypeError(f"{self}: conditions must be scalars, not of ranks {[x.ndim for x in inputs[1:]]}.")
        return self.apply_to(inputs, inputs[0].dtype)

    def shapes(self, require: Require, value: Dims, *conditions: Dims) -> Shapes:
        return [value]

    def infer_shape(self, node: Node, input_shapes: Sequence[SymbolicShape | None]) -> NoReturn:
        raise ShapeError("The assertion must be made even if only the shape is needed.")

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        if not all(inputs[1:]):
            raise self.exception(self.msg)
        output_storage[0][0] = inputs[0]

    def connection_pattern(self, node: Node) -> list[list[bool]]:
        return [[k == 0] for k in range(len(node.inputs))]

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return [output_grads[0], *(disconnected() for _ in inputs[1:])]

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        value, *conditions = batch.inputs
        return [self(value, *[x.all() if x.ndim else x for x in conditions])]

    def lower_to(self, ctx: Lowering, node: Node, value: View, *conditions: View) -> View:
        for condition in conditions:
            with ctx.kernel(()) as k:
                k.check(condition[()].cast("bool"), self.exception, self.msg.replace("{", "{{").replace("}", "}}"))
        return value


def transpose(x: TensorLike, axes: Sequence[int] | None = None) -> Tensor:
    """`x` with its axes reversed, or in the order `axes`."""
    x = as_tensor_variable(x)
    if axes is not None and len(axes) != x.ndim:
        raise ValueError(f"transpose: {x} has {x.ndim} dimensions, but the axes are {tuple(axes)}.")
    return x.dimshuffle(range(x.ndim - 1, -1, -1) if axes is None else axes)


def swapaxes(y: TensorLike, axis1: int, axis2: int) -> Tensor:
    """`y` with two axes exchanged."""
    y = as_tensor_variable(y)
    first = normalize_axis(axis1, y.ndim)
    second = normalize_axis(axis2, y.ndim)
    order = list(range(y.ndim))
    order[first], order[second] = second, first
    return y.dimshuffle(order)


def squeeze(x: TensorLike, axis: Axes = None) -> Tensor:
    """`x` without the axes `axis`, which must have size 1; or without its broadcastable ones."""
    x = as_tensor_variable(x)
    dropped = [k for k, one in enumerate(x.broadcastable) if one] if axis is None else normalize_axes(axis, x.ndim)
    return addbroadcast(x, *dropped).dimshuffle([k for k in range(x.ndim) if k not in dropped])


def shape_padleft(t: TensorLike, n_ones: int = 1) -> Tensor:
    """`t` with leading broadcastable axes."""
    t = as_tensor_variable(t)
    return pad_left(t, t.ndim + n_ones)


def shape_padright(t: TensorLike, n_ones: int = 1) -> Tensor:
    """`t` with trailing broadcastable axes."""
    t = as_tensor_variable(t)
    return t.dimshuffle([*range(t.ndim), *["x"] * n_ones])


def shape_padaxis(t: TensorLike, axis: int) -> Tensor:
    """`t` with a broadcastable axis at position `axis` of the result."""
    t = as_tensor_variable(t)
    axis = normalize_axis(axis, t.ndim + 1)
    return t.dimshuffle([*range(axis), "x", *range(axis, t.ndim)])
