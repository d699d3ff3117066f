"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.graph.basic import Apply
from symgraph.graph.op import Op
from symgraph.kernel.algorithms.matmul import matmul as lower_matmul
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.view import View
from symgraph.ops.elemwise import normalize_axis, output, pad_left
from symgraph.ops.math import cast, mul, second
from symgraph.ops.methods import Tensor
from symgraph.ops.shape import Shape_i, flatten, patternbroadcast, reshape, shape_padleft, shape_padright, swapaxes
from symgraph.ops.static import uniform_value
from symgraph.ops.type import as_tensor_variable, upcast

MISALIGNED = "shapes {} and {} are not aligned."


def _operands(op: Op, ranks: Sequence[int], *values: Any) -> list[Any]:
    inputs = [as_tensor_variable(value) for value in values]
    if any(x.ndim not in ranks for x in inputs):
        raise TypeError(f"{op}: expected ranks among {list(ranks)}, got {[x.ndim for x in inputs]}.")
    return [cast(x, upcast(*(x.dtype for x in inputs))) for x in inputs]


def _as_batch(x: View, y: View) -> tuple[View, View]:
    """Vectors and matrices as batches of one matrix."""
    return x.shuffle(["x", "x", 0] if x.ndim == 1 else ["x", 0, 1]), y.shuffle(["x", 0, "x" if y.ndim == 1 else 1])


class Dot(Op):
    """The product of vectors or matrices."""

    __props__ = ()

    def make_node(self, x: Any, y: Any) -> Apply:
        x, y = _operands(self, (1, 2), x, y)
        return Apply(self, [x, y], [output(x.dtype, x.broadcastable[:-1] + y.broadcastable[1:])])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = np.asarray(np.dot(*inputs))

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [[*shapes[0][:-1], *shapes[1][1:]]]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        (x, y), [g] = inputs, output_grads
        return [
            shape_padright(g) * y if y.ndim == 1 else dot(g, y.T),
            dot(x.T, g) if x.ndim == 2 else (shape_padright(x) if g.ndim else x) * g,
        ]

    def lower_to(self, ctx: Lowering, node: Apply, x: View, y: View) -> View:
        ctx.same(x.shape[-1], y.shape[0], MISALIGNED, x.shape, y.shape)
        return lower_matmul(ctx, *_as_batch(x, y)).shuffle([1] * (x.ndim - 1) + [2] * (y.ndim - 1))


class Gemm(Op):
    """`gemm(z, alpha, x, y, beta)` is beta * z + alpha * dot(x, y), for matrices and scalar alpha and beta."""

    __props__ = ()
    MISFIT = "cannot add shape {} to a product of shapes {} and {}."

    def __init__(self, inplace: bool = False) -> None:
        """`inplace` is accepted and ignored: buffers are assigned by the linker."""

    def make_node(self, z: Any, alpha: Any, x: Any, y: Any, beta: Any) -> Apply:
        z, x, y = _operands(self, (2,), z, x, y)
        alpha, beta = (cast(scale, z.dtype) for scale in _operands(self, (0,), alpha, beta))
        return Apply(self, [z, alpha, x, y, beta], [z.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        z, alpha, x, y, beta = inputs
        if z.shape != (x.shape[0], y.shape[1]):
            raise ValueError(self.MISFIT.format(z.shape, x.shape, y.shape))
        output_storage[0][0] = beta * z + alpha * np.dot(x, y)

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes[:1]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        (z, alpha, x, y, beta), [g] = inputs, output_grads
        return [beta * g, (g * dot(x, y)).sum(), alpha * dot(g, y.T), alpha * dot(x.T, g), (g * z).sum()]

    def lower_to(self, ctx: Lowering, node: Apply, z: View, alpha: View, x: View, y: View, beta: View) -> View:
        ctx.same(x.shape[1], y.shape[0], MISALIGNED, x.shape, y.shape)
        for own, size in zip(z.shape, (x.shape[0], y.shape[1]), strict=True):
            ctx.same(own, size, self.MISFIT, z.shape, x.shape, y.shape)
        has_alpha, has_beta = (uniform_value(node.inputs[k]) != 1 for k in (1, 4))
        any_alpha = (known := uniform_value(node.inputs[1])) is None or known == 0 or not np.isfinite(known)
        if any_alpha and not ctx.target.checks_gemm_scale:
            product = lower_matmul(ctx, *_as_batch(x, y))
            return ctx.map(z.shape, lambda i, j: z[i, j] * beta[()] + product[0, i, j] * alpha[()])
        out = ctx.map(z.shape, lambda *i: z[i] * beta[()]) if has_beta else ctx.copy(z)
        lower_matmul(ctx, *_as_batch(x, y), alpha if has_alpha else None, out.shuffle(["x", 0, 1]), any_alpha=any_alpha)
        return out


class BatchedDot(Op):
    """The products of two stacks of matrices."""

    __props__ = ()

    def make_node(self, x: Any, y: Any) -> Apply:
        x, y = _operands(self, (3,), x, y)
        pattern = [x.broadcastable[0] or y.broadcastable[0], x.broadcastable[1], y.broadcastable[2]]
        return Apply(self, [x, y], [output(x.dtype, pattern)])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        x, y = inputs
        if (x.shape[0], x.shape[2]) != y.shape[:2]:
            raise ValueError(MISALIGNED.format(x.shape, y.shape))
        output_storage[0][0] = np.matmul(x, y)

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [[*shapes[0][:2], shapes[1][2]]]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        (x, y), [g] = inputs, output_grads
        return [BatchedDot()(g, swapaxes(y, 1, 2)), BatchedDot()(swapaxes(x, 1, 2), g)]

    def lower_to(self, ctx: Lowering, node: Apply, x: View, y: View) -> View:
        for a, b in zip((x.shape[0], x.shape[2]), y.shape[:2], strict=True):
            ctx.same(a, b, MISALIGNED, x.shape, y.shape)
        return lower_matmul(ctx, x, y)


def dot(a: Any, b: Any) -> Any:
    """`numpy.dot`: a sum over the last axis of `a` and the second to last of `b`."""
    for x, method, other in ((a, "__dot__", b), (b, "__rdot__", a)):
        if hasattr(x, method) and not isinstance(x, Tensor):  # a sparse matrix, say
            return getattr(x, method)(other)
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    if not a.ndim or not b.ndim:
        return a * b
    return Dot()(a, b) if max(a.ndim, b.ndim) <= 2 else tensordot(a, b, [[a.ndim - 1], [max(b.ndim - 2, 0)]])


def _grouped(x: Any, *groups: Sequence[int]) -> Any:
    """`x` with each group of axes joined into one."""
    if all(len(group) == 1 for group in groups):
        return x.dimshuffle([axis for [axis] in groups])
    sizes = [mul(*[Shape_i(axis)(x) for axis in group] or [1]) for group in groups]
    return reshape(x.dimshuffle([axis for group in groups for axis in group]), sizes)


def contract(a: Any, b: Any, axes: Any, batch: int) -> Any:
    """Sum over `axes`, for each position on the first `batch` axes of both."""
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    if isinstance(axes, int | np.integer):
        axes = range(-axes, 0), range(batch, batch + axes)
    left, right = (
        [normalize_axis(k, x.ndim) for k in (chosen if np.iterable(chosen) else [chosen])]
        for x, chosen in zip((a, b), axes, strict=True)
    )
    if len(left) != len(right) or any(k < batch for k in left + right):
        raise ValueError(f"Cannot sum over axes {left} of {a} and {right} of {b}.")
    for i, j in [*zip(left, right, strict=True)] * (len(left) > 1) + [(k, k) for k in range(batch)] * (batch > 1):
        a = SameSize(i, j)(a, b)
    lead = [range(batch)] if batch else []
    rows, columns = ([k for k in range(batch, x.ndim) if k not in summed] for x, summed in ((a, left), (b, right)))
    product = (BatchedDot() if batch else Dot())(_grouped(a, *lead, rows, left), _grouped(b, *lead, right, columns))
    kept = [(a, k) for k in (*range(batch), *rows)] + [(b, k) for k in columns]
    return patternbroadcast(reshape(product, [Shape_i(k)(x) for x, k in kept]), [x.broadcastable[k] for x, k in kept])


class SameSize(Op):
    """Pass the first input through, after checking that its axis `left` is as long as the second's axis `right`."""

    __props__ = ("left", "right")

    def __init__(self, left: int, right: int) -> None:
        self.left, self.right = left, right

    def make_node(self, a: Any, b: Any) -> Apply:
        a, b = as_tensor_variable(a), as_tensor_variable(b)
        return Apply(self, [a, b], [a.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        a, b = inputs
        if a.shape[self.left] != b.shape[self.right]:
            raise ValueError(MISALIGNED.format(a.shape, b.shape))
        output_storage[0][0] = a

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return shapes[:1]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False]]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return [output_grads[0], None]

    def lower_to(self, ctx: Lowering, node: Apply, a: View, b: View) -> View:
        ctx.same(a.shape[self.left], b.shape[self.right], MISALIGNED, a.shape, b.shape)
        return a


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """`numpy.tensordot`: `axes` is how many to sum over, or a list of them for each side."""
    return contract(a, b, axes, 0)


def batched_tensordot(x: Any, y: Any, axes: Any = 2) -> Any:
    """`tensordot` for each position on the first axis of both."""
    return contract(x, y, axes, 1)


def batched_dot(a: Any, b: Any) -> Any:
    """`dot` for each position on the first axis of both."""
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    if not a.ndim or not b.ndim:
        raise TypeError(f"batched_dot: both inputs need a batch axis; their ranks are {a.ndim} and {b.ndim}.")
    if 1 in (a.ndim, b.ndim):
        return shape_padright(a, b.ndim - 1) * b if a.ndim == 1 else a * shape_padright(b, a.ndim - 1)
    return BatchedDot()(a, b) if a.ndim == b.ndim == 3 else contract(a, b, [[-1], [max(b.ndim - 2, 1)]], 1)


def matmul(a: Any, b: Any) -> Any:
    """`a @ b`: matrix products over the last two axes, broadcasting over the rest."""
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    if not a.ndim or not b.ndim:
        raise ValueError(f"matmul: scalars have no matrix product; the ranks are {a.ndim} and {b.ndim}.")
    if b.ndim <= 2 or a.ndim == 1:
        return dot(a, b)
    rank = max(a.ndim, b.ndim)
    a, b = pad_left(a, rank), pad_left(b, rank)
    if a.broadcastable[:-2] != b.broadcastable[:-2]:
        a, b = second(b.sum((-2, -1), keepdims=True), a), second(a.sum((-2, -1), keepdims=True), b)
    return BatchedDot()(a, b) if rank == 3 else contract(a, b, [[-1], [-2]], rank - 2)


def outer(x: Any, y: Any) -> Any:
    """Every element of `x` times every element of `y`, as a matrix."""
    return shape_padright(flatten(x)) * shape_padleft(flatten(y))
