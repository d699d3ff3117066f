"""Arithmetic and products of sparse matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from symgraph.dim import Dims, Require, Shapes
from symgraph.dtype import DTYPES
from symgraph.graph.batch import Batch
from symgraph.graph.op import Cell, Op
from symgraph.kernel.algorithms import sparse_products
from symgraph.kernel.algorithms.compressed import Compressed
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.target import Target
from symgraph.kernel.view import View
from symgraph.ops.alloc import ones
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.dot import MISALIGNED
from symgraph.ops.dot import dot as dense_dot
from symgraph.ops.elemwise import normalize_axes
from symgraph.ops.methods import Axes, Tensor, TensorLike
from symgraph.ops.reduce import restore_axes
from symgraph.ops.shape import join_axes, shape_padleft, shape_padright, specify_shape, split_axis, swapaxes
from symgraph.ops.sparse.methods import Operand, OperandLike, Sparse, SparseLike
from symgraph.ops.sparse.op import Operands, ResultT, SparseNode, SparseOp
from symgraph.ops.sparse.structure import (
    SparseFromDense,
    coordinates,
    csm_data,
    densify,
    get_item_2lists,
    like,
    shape,
    with_data,
)
from symgraph.ops.sparse.type import (
    as_sparse_or_tensor_variable,
    as_sparse_variable,
    check_structure,
    is_sparse,
    is_sparse_value,
)
from symgraph.ops.tensor_op import Gradients
from symgraph.ops.type import as_tensor_variable, upcast

if TYPE_CHECKING:
    from scipy.sparse import spmatrix

Matrix: TypeAlias = "spmatrix | np.ndarray"

DIFFERENT = "the shapes {} and {} differ."


def _operands(caller: Op | str, x: OperandLike, y: OperandLike) -> tuple[Operand, Operand]:
    x = as_sparse_or_tensor_variable(x)
    y = as_sparse_or_tensor_variable(y)
    if not (is_sparse(x) or is_sparse(y)) or max(x.ndim, y.ndim) > 2:
        raise TypeError(f"{caller}: expected a sparse matrix and at most a matrix; got {x.type} and {y.type}.")
    return x, y


def _sparse_first(caller: str, x: OperandLike, y: OperandLike) -> tuple[Sparse, Operand]:
    x, y = _operands(caller, x, y)
    if is_sparse(x):
        return x, y
    return as_sparse_variable(y), x


def _in_first_format(op: SparseOp, x: SparseLike, y: OperandLike) -> SparseNode:
    """A node of `op` on two matrices, whose result has the format of the first."""
    x = as_sparse_variable(x)
    y = as_sparse_or_tensor_variable(y)
    return op.to_sparse([x, y], x.format, upcast(x.dtype, y.dtype))


class Binary(SparseOp[Sparse]):
    """An elementwise op on two matrices, whose result has the format of the first."""

    def make_node(self, x: SparseLike, y: OperandLike) -> SparseNode:
        return _in_first_format(self, x, y)

    def perform(self, node: SparseNode, inputs: Sequence[Matrix], output_storage: Sequence[Cell]) -> None:
        dtype = node.outputs[0].dtype
        for x in inputs:
            if is_sparse_value(x) and x.dtype != dtype:  # to convert it, SciPy walks it
                check_structure(x)
        super().perform(node, [x.astype(dtype, copy=False) for x in inputs], output_storage)


class AddSS(Binary):
    """The sum of two sparse matrices."""

    adds_inputs = True

    def shapes(self, require: Require, x: Dims, y: Dims) -> Shapes:
        require(int(len(x) == len(y)), DIFFERENT, x, y)
        for own, other in zip(x, y, strict=False):
            require.same(own, other, DIFFERENT, x, y)
        return [x]

    def compute(self, x: spmatrix, y: spmatrix) -> spmatrix:
        return x + y

    def L_op(self, inputs: Operands, outputs: Operands, output_grads: Operands) -> Gradients:
        return [like(output_grads[0], x) for x in inputs]


class Mul(Binary):
    """The elementwise product of a sparse matrix with another, or with a dense one, which may be broadcast."""

    def shapes(self, require: Require, x: Dims, y: Dims) -> Shapes:
        for own, other, is_repeated in zip(x, y, require.broadcastable(1), strict=True):
            if not is_repeated:
                require.same(own, other, DIFFERENT, x, y)
        return [x]

    def compute(self, x: spmatrix, y: Matrix) -> spmatrix:
        if is_sparse_value(y):
            return x.multiply(y)
        entries = x.tocoo()
        product = x.copy()
        product.data = entries.data * np.broadcast_to(y, x.shape)[entries.row, entries.col]
        return product

    def L_op(self, inputs: Operands, outputs: Operands, output_grads: Operands) -> Gradients:
        x, y = inputs
        [g] = output_grads
        repeated = [axis for axis in (0, 1) if y.broadcastable[axis]]
        if repeated:
            return [self(g, y), restore_axes(sp_sum(self(g, x), repeated), repeated)]
        return [self(g, y), like(self(g, x), y)]

    def keeps_structure_of(self, node: SparseNode) -> Operand | None:
        return None if is_sparse(node.inputs[1]) else node.inputs[0]

    def lowers(self, node: SparseNode, device: Target) -> bool:
        return not is_sparse(node.inputs[1]) and super().lowers(node, device)

    def lower_to(self, ctx: Lowering, node: SparseNode, x: Compressed, y: View) -> View:
        dtype = node.outputs[0].dtype
        if y.shape == (1, 1):
            return x.with_data(ctx.map(x.data.shape, lambda at: x.data[at].cast(dtype) * y[0, 0].cast(dtype)))
        return x.map(ctx, dtype, lambda value, position: value.cast(dtype) * y.element(position).cast(dtype))


class Product(SparseOp[ResultT]):
    """The matrix product, for operands of which at least one is sparse."""

    def shapes(self, require: Require, x: Dims, y: Dims) -> Shapes:
        require.same(x[1], y[0], MISALIGNED, x, y)
        return [(x[0], y[1])]

    def compute(self, x: Matrix, y: Matrix) -> Matrix:
        return x @ y


class Dot(Product[Tensor]):
    """A product that is dense. Its gradients are regular."""

    def make_node(self, x: OperandLike, y: OperandLike) -> SparseNode:
        x, y = _operands(self, x, y)
        if x.ndim != y.ndim:
            raise TypeError(f"{self}: expected two matrices, got ranks {x.ndim} and {y.ndim}.")
        return self.to_dense([x, y], upcast(x.dtype, y.dtype))

    def compute(self, x: Matrix, y: Matrix) -> Matrix:
        product = super().compute(x, y)
        return product.toarray() if is_sparse_value(product) else product

    def L_op(self, inputs: Operands, outputs: Operands, output_grads: Operands) -> Gradients:
        x, y = inputs
        [g] = output_grads
        return [like(_any_dot(g, y.T), x), like(_any_dot(x.T, g), y)]

    def batch_node(self, node: SparseNode, batch: Batch[Operand]) -> list[Tensor] | None:
        """The examples of the dense operand are more rows of it, or more columns."""
        x, y = batch.inputs
        size = as_tensor_variable(batch.size)
        if batch.mapped[0]:
            stack = as_tensor_variable(x)
            return [split_axis(self(join_axes(stack, 0), y), 0, size, stack.shape[1])]
        stack = as_tensor_variable(y)
        product = self(x, join_axes(swapaxes(stack, 0, 1), 1))
        return [swapaxes(split_axis(product, 1, size, stack.shape[2]), 0, 1)]

    def lowers(self, node: SparseNode, device: Target) -> bool:
        """The kernels for two sparse matrices do more work than SciPy, so need many threads."""
        return (device.fine_grained or not all(map(is_sparse, node.inputs))) and super().lowers(node, device)

    def lower_to(self, ctx: Lowering, node: SparseNode, x: View, y: View) -> View:
        dtype = node.outputs[0].dtype
        if isinstance(x, Compressed) and isinstance(y, Compressed):
            return sparse_products.dense_product(ctx, x, y, dtype)
        if isinstance(x, Compressed):
            return sparse_products.product(ctx, x, ctx.cast(y, dtype))
        assert isinstance(y, Compressed)
        return sparse_products.product(ctx, y.transposed(), ctx.cast(x.T, dtype)).T


class StructuredDot(Dot):
    """Sparse times dense. The gradient of the first is structured, so it costs only as much as the product."""

    def L_op(self, inputs: Operands, outputs: Operands, output_grads: Operands) -> Gradients:
        x, y = inputs
        [g] = output_grads
        return [with_data(x, SampledDot()(g, y, x)), Dot()(x.T, g)]


class TrueDot(Product[Sparse]):
    """The sparse product of two sparse matrices. If `structured`, so is the gradient of the first."""

    __props__ = ("structured",)

    def __init__(self, structured: bool = False) -> None:
        self.structured = structured

    def make_node(self, x: SparseLike, y: SparseLike) -> SparseNode:
        return _in_first_format(self, x, y)

    def L_op(self, inputs: Operands, outputs: Operands, output_grads: Operands) -> Gradients:
        x, y = inputs
        [g] = output_grads
        x_grad = TrueDot()(g, y.T)
        if self.structured:
            x_grad = with_data(x, get_item_2lists(x_grad, *coordinates(x)))
        return [x_grad, like(TrueDot()(x.T, g), y)]


class SampledDot(SparseOp[Tensor]):
    """`(x, y, pattern)` gives the vector of those elements of x @ y.T at which the sparse `pattern` stores a value."""

    def make_node(self, x: TensorLike, y: TensorLike, pattern: SparseLike) -> SparseNode:
        x = as_tensor_variable(x)
        y = as_tensor_variable(y)
        if x.ndim != 2 or y.ndim != 2:
            raise TypeError(f"{self}: expected two matrices, got ranks {x.ndim} and {y.ndim}.")
        return self.to_dense([x, y, as_sparse_variable(pattern)], upcast(x.dtype, y.dtype))

    def shapes(self, require: Require, x: Dims, y: Dims, pattern: Dims) -> Shapes:
        message = "matrices of shapes {} and {} have no product by rows of shape {}."
        for own, other in (x[1], y[1]), (x[0], pattern[0]), (y[0], pattern[1]):
            require.same(own, other, message, x, y, pattern)
        return [[require.unknown()]]

    def compute(self, x: np.ndarray, y: np.ndarray, pattern: spmatrix) -> np.ndarray:
        entries = pattern.tocoo()
        return np.asarray((x[entries.row] * y[entries.col]).sum(1))

    def connection_pattern(self, node: SparseNode) -> list[list[bool]]:
        return [[True], [True], [False]]

    def L_op(self, inputs: Operands, outputs: Operands, output_grads: Operands) -> Gradients:
        x, y, pattern = inputs
        g = with_data(pattern, output_grads[0])
        return [StructuredDot()(g, y), StructuredDot()(g.T, x), disconnected()]

    def batch_node(self, node: SparseNode, batch: Batch[Operand]) -> list[Tensor]:
        x, y = [as_tensor_variable(batch.aligned(position)) for position in (0, 1)]
        rows, columns = coordinates(batch.inputs[2])
        return [(x[:, rows] * y[:, columns]).sum(2, dtype=node.outputs[0].dtype)]

    def lower_to(self, ctx: Lowering, node: SparseNode, x: View, y: View, pattern: Compressed) -> View:
        dtype = upcast(x.dtype, y.dtype)
        return sparse_products.sampled(ctx, ctx.cast(x, dtype), ctx.cast(y, dtype), pattern)


def _any_dot(x: Operand, y: Operand) -> Tensor:
    return Dot()(x, y) if is_sparse(x) or is_sparse(y) else dense_dot(x, y)


def _product(op: Dot, x: Operand, y: Operand) -> Tensor:
    """`op` on matrices, with a vector taken as a row on the left and as a column on the right."""
    if x.ndim == 1:
        return op(shape_padleft(x), y).dimshuffle(1)
    if y.ndim == 1:
        return op(x, shape_padright(y)).dimshuffle(0)
    return op(x, y)


def dot(x: OperandLike, y: OperandLike) -> Tensor:
    """The dense product of a sparse matrix and a vector or a matrix, in either order. Its gradients are regular."""
    return _product(Dot(), *_operands("dot", x, y))


def structured_dot(x: OperandLike, y: OperandLike) -> Operand:
    """Like `dot`, but the gradient of the sparse operand is structured. Two sparse matrices give a sparse one."""
    x, y = _operands("structured_dot", x, y)
    if not is_sparse(x):
        return _product(StructuredDot(), y.T, x.T).T
    if not is_sparse(y):
        return _product(StructuredDot(), x, y)
    return TrueDot(structured=True)(x, y)


def true_dot(x: OperandLike, y: OperandLike, grad_preserves_dense: bool = True) -> Sparse:
    """The product as a sparse matrix. The gradient of a dense operand is always dense."""
    x, y = _operands("true_dot", x, y)
    if is_sparse(x) and is_sparse(y):
        return TrueDot()(x, y)
    model, _ = _sparse_first("true_dot", x, y)
    return SparseFromDense(model.format)(Dot()(x, y))


def sampling_dot(x: TensorLike, y: TensorLike, p: SparseLike) -> Sparse:
    """`p * dot(x, y.T)` for dense x and y, computing only the elements that the sparse `p` stores."""
    p = as_sparse_variable(p)
    return with_data(p, csm_data(p) * SampledDot()(x, y, p))


def add(x: OperandLike, y: OperandLike) -> Operand:
    """The sum, which is sparse only if both are."""
    x, y = _sparse_first("add", x, y)
    return AddSS()(x, y) if is_sparse(y) else densify(x) + y


def sub(x: OperandLike, y: OperandLike) -> Operand:
    """The difference, which is sparse only if both are."""
    x = as_sparse_or_tensor_variable(x)
    y = as_sparse_or_tensor_variable(y)
    dtype = upcast(x.dtype, y.dtype)
    if DTYPES[dtype].is_bool:
        raise TypeError("sub: it is not defined on bools; cast them.")
    return add(x, -y.astype(dtype))  # in its own dtype, an unsigned y would wrap


def _shaped_like(dense: TensorLike, x: Sparse) -> Tensor:
    """A tensor as a matrix of the shape of `x`. As ever, only its broadcastable axes are repeated."""
    dense = as_tensor_variable(dense, ndim=2)
    sizes = [1 if is_repeated else size for is_repeated, size in zip(dense.broadcastable, shape(x), strict=True)]
    return specify_shape(dense, sizes)


def mul(x: OperandLike, y: OperandLike) -> Sparse:
    """The elementwise product, which is sparse. A dense scalar, vector, row or column is repeated."""
    x, y = _sparse_first("mul", x, y)
    return Mul()(x, y if is_sparse(y) else _shaped_like(y, x))


def neg(x: SparseLike) -> Sparse:
    """The negative of a sparse matrix."""
    x = as_sparse_variable(x)
    return mul(x, np.array(-1).astype(x.dtype))


def row_scale(x: SparseLike, s: TensorLike) -> Sparse:
    """Each row of a sparse matrix, times its element of the vector `s`."""
    return mul(x, shape_padright(s))


def sp_sum(x: SparseLike, axis: Axes = None, sparse_grad: bool = False) -> Tensor:
    """The dense sum along `axis`, or of everything. With `sparse_grad` its gradient is structured."""
    x = as_sparse_variable(x)
    axes = normalize_axes(axis, 2)
    if axes == (0,):
        x = x.T
    weights = ones([shape(x)[1]], "int64" if x.type.element.is_bool else x.dtype)
    row_sums = _product(StructuredDot() if sparse_grad else Dot(), x, weights)
    return row_sums.sum(dtype=row_sums.dtype) if len(axes) == 2 else row_sums


def structured_add_s_v(x: SparseLike, y: TensorLike) -> Sparse:
    """Add to each stored value the element of the vector `y` for its column."""
    x = as_sparse_variable(x)
    _, columns = coordinates(x)
    by_column = specify_shape(y, [shape(x)[1]])
    return with_data(x, csm_data(x) + by_column[columns])
