"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from symgraph.dim import Dims, Require, Shapes
from symgraph.graph.batch import Batch
from symgraph.graph.op import Op
from symgraph.kernel.algorithms.half_products import product as lower_matmul
from symgraph.kernel.algorithms.stacked_products import stacked_product
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.elemwise import normalize_axis, pad_left
from symgraph.ops.math import cast, mul
from symgraph.ops.methods import Integer, Tensor, TensorLike, Tensors
from symgraph.ops.shape import Shape_i, flatten, patternbroadcast, reshape, shape_padleft, shape_padright, swapaxes
from symgraph.ops.static import uniform_value
from symgraph.ops.tensor_op import Arrays, Gradients, Node, Storage, TensorOp
from symgraph.ops.type import as_tensor_variable, upcast

MISALIGNED = "shapes {} and {} are not aligned."

# How many axes to sum over, or which: one or several for each side.
SummedAxes: TypeAlias = int | np.integer | Sequence[Integer | Sequence[Integer]] | np.ndarray


def _operands(op: Op, ranks: Sequence[int], *values: TensorLike) -> list[Tensor]:
    """The values in their common dtype. Each must have one of `ranks`."""
    inputs = [as_tensor_variable(value) for value in values]
    if any(x.ndim not in ranks for x in inputs):
        raise TypeError(f"{op}: expected ranks among {list(ranks)}, got {[x.ndim for x in inputs]}.")
    dtype = upcast(*[x.dtype for x in inputs])
    return [cast(x, dtype) for x in inputs]


def _as_batch(x: View, y: View) -> tuple[View, View]:
    """Vectors and matrices as batches of one matrix."""
    left = x.shuffle(["x", "x", 0]) if x.ndim == 1 else x.shuffle(["x", 0, 1])
    right = y.shuffle(["x", 0, "x"]) if y.ndim == 1 else y.shuffle(["x", 0, 1])
    return left, right


class Dot(TensorOp):
    """The product of vectors or matrices."""

    __props__ = ()

    def make_node(self, x: TensorLike, y: TensorLike) -> Node:
        inputs = _operands(self, (1, 2), x, y)
        return self.apply_to(inputs, inputs[0].dtype)

    def shapes(self, require: Require, x: Dims, y: Dims) -> Shapes:
        require.same(x[-1], y[0], MISALIGNED, x, y)
        return [x[:-1] + y[1:]]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        x, y = inputs
        output_storage[0][0] = np.asarray(np.dot(x, y))

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        x, y = inputs
        [g] = output_grads
        for_x = shape_padright(g) * y if y.ndim == 1 else dot(g, y.T)
        if x.ndim == 2:
            for_y = dot(x.T, g)
        elif y.ndim == 2:
            for_y = shape_padright(x) * g
        else:
            for_y = x * g
        return [for_x, for_y]

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        x, y = batch.inputs
        if all(batch.mapped):
            return [batched_dot(x, y)]
        if batch.mapped[0]:
            return [dot(x, y)]
        # It is worked out transposed, so that the axis of examples leads.
        product = dot(y if y.ndim == 2 else swapaxes(y, 1, 2), x.T)
        return [swapaxes(product, 1, 2) if y.ndim == 3 and x.ndim == 2 else product]

    def lower_to(self, ctx: Lowering, node: Node, x: View, y: View) -> View:
        kept = [axis for axis, operand in ((1, x), (2, y)) if operand.ndim == 2]
        return lower_matmul(ctx, *_as_batch(x, y)).shuffle(kept)


class Gemm(TensorOp):
    """`gemm(z, alpha, x, y, beta)` is beta * z + alpha * dot(x, y), for matrices and scalar alpha and beta."""

    __props__ = ()
    MISFIT = "cannot add shape {} to a product of shapes {} and {}."

    def __init__(self, inplace: bool = False) -> None:
        """`inplace` is accepted and ignored: buffers are assigned by the linker."""

    def make_node(self, z: TensorLike, alpha: TensorLike, x: TensorLike, y: TensorLike, beta: TensorLike) -> Node:
        z, x, y = _operands(self, (2,), z, x, y)
        alpha, beta = _operands(self, (0,), alpha, beta)
        return self.apply_to([z, cast(alpha, z.dtype), x, y, cast(beta, z.dtype)], z.dtype)

    def shapes(self, require: Require, z: Dims, alpha: Dims, x: Dims, y: Dims, beta: Dims) -> Shapes:
        require.same(x[1], y[0], MISALIGNED, x, y)
        rows = require.same(z[0], x[0], self.MISFIT, z, x, y)
        columns = require.same(z[1], y[1], self.MISFIT, z, x, y)
        return [[rows, columns]]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        z, alpha, x, y, beta = inputs
        output_storage[0][0] = beta * z + alpha * np.dot(x, y)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        z, alpha, x, y, beta = inputs
        [g] = output_grads
        return [beta * g, (g * dot(x, y)).sum(), alpha * dot(g, y.T), alpha * dot(x.T, g), (g * z).sum()]

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        z, alpha, x, y, beta = node.inputs
        return batch.of(beta * z + alpha * dot(x, y))

    def lower_to(self, ctx: Lowering, node: Node, z: View, alpha: View, x: View, y: View, beta: View) -> View:
        known_alpha = uniform_value(node.inputs[1])
        known_beta = uniform_value(node.inputs[4])
        # BLAS skips the product when alpha is 0, which loses its NaNs, and may apply an infinite alpha too early.
        is_ordinary = known_alpha is not None and known_alpha != 0 and np.isfinite(known_alpha)
        if not (is_ordinary or ctx.target.checks_gemm_scale):
            product = lower_matmul(ctx, *_as_batch(x, y))
            return ctx.map(z.shape, lambda i, j: z[i, j] * beta[()] + product[0, i, j] * alpha[()])
        out = ctx.copy(z) if known_beta == 1 else ctx.map(z.shape, lambda *i: z[i] * beta[()])
        scale = None if known_alpha == 1 else alpha
        lower_matmul(ctx, *_as_batch(x, y), scale, out.shuffle(["x", 0, 1]), any_alpha=not is_ordinary)
        return out


class BatchedDot(TensorOp):
    """The products of two stacks of matrices."""

    __props__ = ()

    def make_node(self, x: TensorLike, y: TensorLike) -> Node:
        x, y = _operands(self, (3,), x, y)
        return self.apply_to([x, y], x.dtype, broadcastable={0: x.broadcastable[0] or y.broadcastable[0]})

    def shapes(self, require: Require, x: Dims, y: Dims) -> Shapes:
        batch = require.same(x[0], y[0], MISALIGNED, x, y)
        require.same(x[2], y[1], MISALIGNED, x, y)
        return [[batch, x[1], y[2]]]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        x, y = inputs
        output_storage[0][0] = np.matmul(x, y)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        x, y = inputs
        [g] = output_grads
        return [BatchedDot()(g, swapaxes(y, 1, 2)), BatchedDot()(swapaxes(x, 1, 2), g)]

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        x, y = batch.inputs
        if all(batch.mapped):
            return [contract(x, y, [[3], [2]], batch=2)]
        if batch.mapped[0]:  # the examples are more rows
            return [contract(swapaxes(x, 0, 1), y, [[3], [1]], batch=1).dimshuffle(1, 0, 2, 3)]
        return [contract(x, swapaxes(y, 0, 1), [[2], [2]], batch=1).dimshuffle(2, 0, 1, 3)]

    def lower_to(self, ctx: Lowering, node: Node, x: View, y: View) -> View:
        return lower_matmul(ctx, x, y)


class StackedDot(BatchedDot):
    """`numpy.matmul` of two stacks of one rank. Their broadcastable batch axes are repeated."""

    def make_node(self, x: TensorLike, y: TensorLike) -> Node:
        x = as_tensor_variable(x)
        inputs = _operands(self, (max(x.ndim, 3),), x, y)
        return self.apply_to(inputs, inputs[0].dtype)

    def shapes(self, require: Require, x: Dims, y: Dims) -> Shapes:
        require.same(x[-1], y[-2], MISALIGNED, x, y)
        batch = []
        for a, b, *repeated in zip(x[:-2], y, require.broadcastable(0), require.broadcastable(1), strict=False):
            if any(repeated):
                batch.append(b if repeated[0] else a)
            else:
                batch.append(require.same(a, b, MISALIGNED, x, y))
        return [[*batch, x[-2], y[-1]]]

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        x, y = inputs
        [g] = output_grads
        return [_batch_summed(self(g, swapaxes(y, -1, -2)), x), _batch_summed(self(swapaxes(x, -1, -2), g), y)]

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        return [self(batch.aligned(0), batch.aligned(1))]

    def lower_to(self, ctx: Lowering, node: Node, x: View, y: View) -> View:
        return stacked_product(ctx, x, y)


def _batch_summed(gradient: Tensor, x: Tensor) -> Tensor:
    axes = [axis for axis in range(x.ndim - 2) if x.broadcastable[axis] and not gradient.broadcastable[axis]]
    return gradient.sum(axes, keepdims=True) if axes else gradient


class SameSize(TensorOp):
    """Pass the first input through, after checking that its axis `left` is as long as the second's axis `right`."""

    __props__ = ("left", "right")
    takes_halves = True

    def __init__(self, left: int, right: int) -> None:
        self.left = left
        self.right = right

    def make_node(self, a: TensorLike, b: TensorLike) -> Node:
        a = as_tensor_variable(a)
        return self.apply_to([a, as_tensor_variable(b)], a.dtype)

    def shapes(self, require: Require, a: Dims, b: Dims) -> Shapes:
        shape = list(a)
        shape[self.left] = require.same(a[self.left], b[self.right], MISALIGNED, a, b)
        return [shape]

    def perform(self, node: Node, inputs: Arrays, output_storage: Storage) -> None:
        output_storage[0][0] = inputs[0]

    def connection_pattern(self, node: Node) -> list[list[bool]]:
        return [[True], [False]]

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        return [output_grads[0], None]

    def batch_node(self, node: Node, batch: Batch[Tensor]) -> Tensors:
        left, right = [axis + flag for axis, flag in zip((self.left, self.right), batch.mapped, strict=True)]
        return [SameSize(left, right)(*batch.inputs)]

    def lower_to(self, ctx: Lowering, node: Node, a: View, b: View) -> View:
        return a


def dot(a: TensorLike, b: TensorLike) -> Tensor:
    """`numpy.dot`: a sum over the last axis of `a` and the second to last of `b`.

    An operand that is not a tensor, such as a sparse matrix, may take over by having `__dot__` or `__rdot__`.
    """
    for x, method, other in ((a, "__dot__", b), (b, "__rdot__", a)):
        if not isinstance(x, Tensor) and hasattr(x, method):
            product: Tensor = getattr(x, method)(other)
            return product
    a = as_tensor_variable(a)
    b = as_tensor_variable(b)
    if not a.ndim or not b.ndim:
        return a * b
    if a.ndim <= 2 and b.ndim <= 2:
        return Dot()(a, b)
    return tensordot(a, b, [[a.ndim - 1], [max(b.ndim - 2, 0)]])


def _grouped(x: Tensor, *groups: Sequence[int]) -> Tensor:
    """`x` with each group of axes joined into one."""
    ordered = x.dimshuffle([axis for group in groups for axis in group])
    if all(len(group) == 1 for group in groups):
        return ordered
    sizes = [[Shape_i(axis)(x) for axis in group] for group in groups]
    return reshape(ordered, [mul(*factors) if factors else mul(1) for factors in sizes])


def _listed(axes: Integer | Sequence[Integer], ndim: int) -> list[int]:
    """One axis or several, in the order given."""
    return [normalize_axis(axis, ndim) for axis in (axes if np.iterable(axes) else [axes])]


def contract(a: TensorLike, b: TensorLike, axes: SummedAxes, batch: int) -> Tensor:
    """Sum over `axes`, for each position on the first `batch` axes of both."""
    a = as_tensor_variable(a)
    b = as_tensor_variable(b)
    if isinstance(axes, int | np.integer):
        count = int(axes)
        axes = range(-count, 0), range(batch, batch + count)
    of_a, of_b = axes
    left = _listed(of_a, a.ndim)
    right = _listed(of_b, b.ndim)
    if len(left) != len(right) or any(k < batch for k in left + right):
        raise ValueError(f"Cannot sum over axes {left} of {a} and {right} of {b}.")

    # The product checks a group of axes only as a whole.
    if len(left) > 1:
        for i, j in zip(left, right, strict=True):
            a = SameSize(i, j)(a, b)
    for k in range(batch):
        if batch > 1 and a.broadcastable[k] != b.broadcastable[k]:  # it would repeat one of them
            a = SameSize(k, k)(a, b)

    rows = [k for k in range(batch, a.ndim) if k not in left]
    columns = [k for k in range(batch, b.ndim) if k not in right]
    if batch:
        leading = [[k] for k in range(batch)]
        op = BatchedDot() if batch == 1 else StackedDot()
        product = op(_grouped(a, *leading, rows, left), _grouped(b, *leading, right, columns))
    else:
        product = Dot()(_grouped(a, rows, left), _grouped(b, right, columns))
    kept = [(a, k) for k in (*range(batch), *rows)] + [(b, k) for k in columns]
    if len(rows) != 1 or len(columns) != 1:
        product = reshape(product, [Shape_i(k)(x) for x, k in kept])
    return patternbroadcast(product, [x.broadcastable[k] for x, k in kept])


def tensordot(a: TensorLike, b: TensorLike, axes: SummedAxes = 2) -> Tensor:
    """`numpy.tensordot`: `axes` is how many to sum over, or a list of them for each side."""
    return contract(a, b, axes, batch=0)


def batched_tensordot(x: TensorLike, y: TensorLike, axes: SummedAxes = 2) -> Tensor:
    """`tensordot` for each position on the first axis of both."""
    return contract(x, y, axes, batch=1)


def batched_dot(a: TensorLike, b: TensorLike) -> Tensor:
    """`dot` for each position on the first axis of both."""
    a = as_tensor_variable(a)
    b = as_tensor_variable(b)
    if not a.ndim or not b.ndim:
        raise TypeError(f"batched_dot: both inputs need a batch axis; their ranks are {a.ndim} and {b.ndim}.")
    if a.ndim == 1:
        return shape_padright(a, b.ndim - 1) * b
    if b.ndim == 1:
        return a * shape_padright(b, a.ndim - 1)
    if a.ndim == b.ndim == 3:
        return BatchedDot()(a, b)
    return contract(a, b, [[-1], [max(b.ndim - 2, 1)]], batch=1)


def matmul(a: TensorLike, b: TensorLike) -> Tensor:
    """`a @ b`: matrix products over the last two axes, broadcasting over the rest."""
    a = as_tensor_variable(a)
    b = as_tensor_variable(b)
    if not a.ndim or not b.ndim:
        raise ValueError(f"matmul: scalars have no matrix product; the ranks are {a.ndim} and {b.ndim}.")
    if b.ndim <= 2 or a.ndim == 1:
        return dot(a, b)
    rank = max(a.ndim, b.ndim)
    a = pad_left(a, rank)
    b = pad_left(b, rank)
    is_plain = rank == 3 and a.broadcastable[0] == b.broadcastable[0]
    return BatchedDot()(a, b) if is_plain else StackedDot()(a, b)


def outer(x: TensorLike, y: TensorLike) -> Tensor:
    """Every element of `x` times every element of `y`, as a matrix."""
    return shape_padright(flatten(x)) * shape_padleft(flatten(y))
