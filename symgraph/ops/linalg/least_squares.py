"""The pseudo-inverse and least squares, which rest on singular values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph import dim
from symgraph.dim import Dims, Require, Shapes
from symgraph.kernel.target import Target
from symgraph.ops.autodiff.markers import disconnected, grad_not_implemented, is_disconnected
from symgraph.ops.dot import dot, matmul
from symgraph.ops.elemwise import unbroadcast_gradient
from symgraph.ops.host import HostOp
from symgraph.ops.linalg.composed import Composed
from symgraph.ops.linalg.decompose import SVD, Eigh, MatrixFunction, as_hermitian, as_row, iterated
from symgraph.ops.linalg.solve import folded, for_real_matrices, mirrored, operands, real_dtype
from symgraph.ops.linalg.stacks import Signature, parse, transposed
from symgraph.ops.math import abs_, cast, eq, isinf, maximum, sqr, switch
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.shape import Shape_i, shape_padright
from symgraph.ops.tensor_op import Gradients, Node, TensorOp
from symgraph.ops.type import as_tensor_variable

ROUNDING = np.finfo("float64").eps / 2  # what LAPACK takes in place of an `rcond` that is not between 0 and 1


def _is_kept(values: Tensor, rtol: Tensor) -> Tensor:
    """Which of each matrix's values are above `rtol` times the largest, in size."""
    sizes = abs_(values)
    # The values are in order, and there may be none, of which there is no `max`.
    largest = maximum(sizes[..., :1].sum(-1, keepdims=True), sizes[..., -1:].sum(-1, keepdims=True))
    return sizes > rtol * largest


def _has_residuals(x: Tensor, rank: Tensor) -> Tensor:
    width = Shape_i(1)(x)
    return eq(rank, width) & (Shape_i(0)(x) > width)


class MatrixPinv(Composed, MatrixFunction):
    """`op(x, rtol=None)`: the Moore-Penrose pseudo-inverse. With `hermitian`, only the lower triangle is read.

    Singular values up to `rtol` times the largest count as zero. By default that is the longer side times the dtype's
    epsilon. The gradient holds where those are zero, and the rank does not change.
    """

    __props__ = ("hermitian",)
    argument_names = ("a", "rtol")
    hermitian = False

    def __init__(self, hermitian: bool = False) -> None:
        self.hermitian = bool(hermitian)

    def __str__(self) -> str:
        return super().__str__().replace("{hermitian=False}", "")

    def cores(self, ranks: Sequence[int]) -> Signature:
        m = "n" if self.hermitian else "m"
        return parse(f"({m},n)->(n,{m})" if len(ranks) == 1 else f"({m},n),()->(n,{m})")

    def make_node(self, x: TensorLike, rtol: TensorLike | None = None) -> Node:
        [x] = operands(self, x)
        if rtol is None:
            return self.apply_to([x], x.dtype)
        return self.apply_to([x, cast(as_tensor_variable(rtol), real_dtype(x))], x.dtype)

    def compute(self, x: np.ndarray, rtol: np.ndarray | None = None) -> np.ndarray:
        u, s, vt = iterated(lambda a: np.linalg.svd(a, False), as_hermitian(x, True) if self.hermitian else x)
        ratio = max(x.shape[-2:]) * np.finfo(x.dtype).eps if rtol is None else rtol[..., None]
        is_kept = s > ratio * s[..., :1]
        inverses = np.where(is_kept, 1 / np.where(is_kept, s, 1), 0)
        return np.asarray((vt.mT.conj() * inverses[..., None, :]) @ u.mT.conj())

    def composition(self, inputs: Tensors) -> Tensors:
        x = inputs[0]
        if self.hermitian:
            values, u = Eigh(fixed_signs=True).results(x)
            v = u
        else:
            u, values, vt = SVD(full_matrices=False, fixed_signs=True).results(x)
            v = transposed(vt)
        if len(inputs) == 2:
            rtol = shape_padright(inputs[1])
        else:
            rtol = cast(maximum(Shape_i(x.ndim - 2)(x), Shape_i(x.ndim - 1)(x)), x.dtype) * np.finfo(x.dtype).eps
        inverses = switch(_is_kept(values, rtol), 1 / values, 0)
        return [matmul(v * as_row(inverses), transposed(u))]

    def connection_pattern(self, node: Node) -> list[list[bool]]:
        return [[True], [False]][: len(node.inputs)]

    @for_real_matrices
    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        x = mirrored(inputs[0], lower=True) if self.hermitian else inputs[0]
        [z] = outputs
        turned_z = transposed(z)
        g = transposed(output_grads[0])
        right = matmul(matmul(g, z), turned_z)
        left = matmul(turned_z, matmul(z, g))
        gradient = right - matmul(x, matmul(z, right)) + left - matmul(matmul(left, z), x)
        gradient -= matmul(matmul(turned_z, output_grads[0]), turned_z)
        if self.hermitian:
            gradient = folded(gradient, lower=True)
        return [unbroadcast_gradient(gradient, inputs[0]), *[disconnected() for _ in inputs[1:]]]


class lstsq(Composed, HostOp[Tensor], TensorOp):
    """`lstsq()(x, y, rcond)` is `numpy.linalg.lstsq`: the solution, the residuals, the rank and the singular values.

    There are no residuals unless `x` is tall and has full rank. So that the host need not wait for the rank unless they
    are used, a call builds a `padded` node, which gives zeros where NumPy gives none, and then a slice of those.
    """

    __props__ = ("padded",)
    padded = False

    def __init__(self, padded: bool = False) -> None:
        self.padded = bool(padded)

    def __str__(self) -> str:
        return super().__str__().replace("{padded=False}", "")

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        if self != lstsq():
            return super().__call__(*inputs, **options)
        solution, residuals, rank, values = lstsq(padded=True)(*inputs, **options)
        has_residuals = _has_residuals(solution.owner.inputs[0], rank)
        return [solution, residuals[: switch(has_residuals, Shape_i(0)(residuals), 0)], rank, values]

    def make_node(self, x: TensorLike, y: TensorLike, rcond: TensorLike = -1) -> Node:
        x, y = operands(self, x, y)
        rcond = cast(as_tensor_variable(rcond), "float64")
        if rcond.ndim:
            raise TypeError(f"{self}: rcond must be a scalar, but its rank is {rcond.ndim}.")
        real = real_dtype(x)
        return self.apply_to([x, y, rcond], x.dtype, real, "int64", real, broadcastable={0: False, 1: False})

    def shapes(self, require: Require, x: Dims, y: Dims, rcond: Dims) -> Shapes:
        rows = require.same(x[0], y[0], "Incompatible dimensions: {} and {}.", x, y, kind=np.linalg.LinAlgError)
        residuals = dim.product(y[1:]) if self.padded else require.unknown()
        return [(x[1], *y[1:]), (residuals,), (), (dim.minimum(rows, x[1]),)]

    def compute(self, x: np.ndarray, y: np.ndarray, rcond: np.ndarray) -> Sequence[np.ndarray | np.integer]:
        solution, residuals, rank, values = np.linalg.lstsq(x, y, float(rcond))
        if self.padded and not residuals.size:
            residuals = np.zeros(y.shape[1:] or 1)
        return solution, residuals, rank, values

    def composition(self, inputs: Tensors) -> Tensors:
        """As NumPy does, it works in float64, and fails for an infinity too."""
        x, y, rcond = (cast(v, "float64") for v in inputs)
        u, values, vt = SVD(full_matrices=False, fixed_signs=True).results(switch(isinf(x), np.nan, x))
        is_kept = _is_kept(values, switch((rcond > 0) & (rcond < 1), rcond, ROUNDING))
        rank = is_kept.sum(dtype="int64")
        columns = shape_padright(y, 2 - y.ndim)
        parts = dot(u.T, columns)
        solution = dot(vt.T, switch(shape_padright(is_kept), parts / shape_padright(values), 0))
        residuals = switch(_has_residuals(x, rank), sqr(columns - dot(u, parts)).sum(0), 0)
        if y.ndim == 1:
            solution = solution.dimshuffle(0)
        dtype = inputs[0].dtype
        return [cast(solution, dtype), cast(residuals, dtype), rank, cast(values, dtype)]

    def lowers(self, node: Node, device: Target) -> bool:
        """The host's LAPACK is quicker, since it never forms the singular vectors."""
        return self.padded and not device.shares_host_memory and super().lowers(node, device)

    def connection_pattern(self, node: Node) -> list[list[bool]]:
        return [[True] * 4, [True, True, False, False], [False] * 4]

    @for_real_matrices
    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        x, y, rcond = inputs
        solution_grad, residuals_grad, _, values_grad = output_grads
        if not (is_disconnected(residuals_grad) and is_disconnected(values_grad)):
            return [grad_not_implemented(self, k, v, "Only the solution has one.") for k, v in enumerate(inputs)]

        def solution(a: Tensor, b: Tensor) -> Tensor:
            return self.results(a, b, rcond)[0]

        columns, w, g = (shape_padright(v, 2 - v.ndim) for v in (y, outputs[0], solution_grad))
        y_grad = solution(x.T, g)
        x_grad = dot(columns - dot(x, w), solution(x, y_grad).T) - dot(y_grad, w.T)
        x_grad += dot(solution(x.T, w), (g - dot(x.T, y_grad)).T)
        return [x_grad, y_grad if y.ndim == 2 else y_grad[:, 0], disconnected()]


pinv = MatrixPinv()
