"""Ops that build sparse matrices, take them apart, and rearrange them.

The gradient of a sparse variable is sparse, in the same format. A *structured* gradient has entries only where the
variable has; a *regular* one is that of the dense matrix.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from symgraph.dim import Dims, Require, Shapes
from symgraph.graph.op import Op
from symgraph.kernel.algorithms import compressed
from symgraph.kernel.algorithms.compressed import Compressed
from symgraph.kernel.expr import index, where
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.target import Target
from symgraph.kernel.view import View
from symgraph.ops.alloc import arange
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.math import add, switch
from symgraph.ops.methods import DTypeLike, Tensor, TensorLike
from symgraph.ops.shape import Shape_i, as_shape_vector, make_vector
from symgraph.ops.sparse.methods import Operand, Sparse, SparseLike
from symgraph.ops.sparse.op import Operands, ResultT, SparseNode, SparseOp, SparseTransfer
from symgraph.ops.sparse.type import as_sparse_variable, check_format, check_structure, is_sparse, scipy_matrix
from symgraph.ops.tensor_op import Gradients
from symgraph.ops.type import as_tensor_variable, dtype_name, upcast

if TYPE_CHECKING:
    from scipy.sparse import spmatrix

TRANSPOSED = {"csr": "csc", "csc": "csr"}


def _vector(op: Op, x: TensorLike) -> Tensor:
    x = as_tensor_variable(x)
    if x.ndim != 1:
        raise TypeError(f"{op}: expected a vector, got {x.type}.")
    return x


def _indices(op: Op, x: TensorLike) -> Tensor:
    x = as_tensor_variable(x)
    if x.ndim != 1 or not x.type.element.is_integer:
        raise TypeError(f"{op}: expected a vector of integers, got {x.type}.")
    return x


class FirstInputOnly(SparseOp[ResultT]):
    """An op whose other inputs are indices and sizes."""

    def connection_pattern(self, node: SparseNode) -> list[list[bool]]:
        return [[k == 0] for k in range(len(node.inputs))]

    def L_op(self, inputs: Operands, outputs: Operands, output_grads: Operands) -> Gradients:
        return [self.first_gradient(output_grads[0], *inputs), *(disconnected() for _ in inputs[1:])]

    def first_gradient(self, *operands: Any, **_: Any) -> Operand:
        """The gradient of the first input. An op names the output's gradient and its inputs in place of `*operands`."""
        raise NotImplementedError


class Formatted(FirstInputOnly[Sparse]):
    """An op that is told the format of its result."""

    __props__: tuple[str, ...] = ("format",)

    def __init__(self, format: str) -> None:
        self.format = check_format(format)


class CSMProperties(SparseOp[list[Tensor]]):
    """The data, indices, indptr and shape of a sparse matrix."""

    def make_node(self, x: SparseLike) -> SparseNode:
        x = as_sparse_variable(x)
        return self.to_dense([x], x.dtype, "int32", "int32", "int32")

    def shapes(self, require: Require, x: Dims) -> Shapes:
        entries = require.unknown()
        pointers = require.unknown()  # it depends on the format, which this op is not told
        return [[entries], [entries], [pointers], [len(x)]]

    def compute(self, x: spmatrix) -> Sequence[np.ndarray]:
        if max(x.nnz, *x.shape) >= 2**31:
            raise OverflowError(f"a matrix of shape {x.shape} with {x.nnz} entries is too large for int32 indices.")
        return x.data[: x.nnz], x.indices[: x.nnz], x.indptr, np.array(x.shape)

    def connection_pattern(self, node: SparseNode) -> list[list[bool]]:
        return [[True, False, False, False]]

    def L_op(self, inputs: Operands, outputs: Operands, output_grads: Operands) -> Gradients:
        return [with_data(inputs[0], output_grads[0])]

    def lower_to(self, ctx: Lowering, node: SparseNode, x: Compressed) -> Sequence[View]:
        rows, columns = map(index, x.shape)
        return [*x.parts(ctx)[:3], ctx.map([2], lambda axis: where(axis.eq(0), rows, columns).cast("int32"))]


class CSM(Formatted):
    """`CSM(format)(data, indices, indptr, shape)` is the matrix that SciPy makes of those."""

    def make_node(self, data: TensorLike, indices: TensorLike, indptr: TensorLike, shape: TensorLike) -> SparseNode:
        data = _vector(self, data)
        inputs = [data, _indices(self, indices), _indices(self, indptr), as_shape_vector(shape, self)]
        return self.to_sparse(inputs, self.format, data.dtype)

    def size_inputs(self, node: SparseNode) -> Sequence[int]:
        return [3]

    def shapes(self, require: Require, data: Dims, indices: Dims, indptr: Dims, _: Dims) -> Shapes:
        rows, columns = result = tuple(map(require.natural, require.sizes(3, 2)))
        pointers = (rows if self.format == "csr" else columns) + 1
        message = "a matrix of shape {} needs an indptr of length {}, not {}."
        require.same(indptr[0], pointers, message, result, pointers, indptr[0])
        require.same(data[0], indices[0], "there are {} values and {} indices.", data[0], indices[0])
        return [result]

    def compute(self, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: np.ndarray) -> spmatrix:
        result = scipy_matrix(self.format)((data, indices, indptr), tuple(shape), copy=True)
        check_structure(result)
        return result

    def lower_to(self, ctx: Lowering, node: SparseNode, data: View, indices: View, indptr: View, _: None) -> View:
        """If the indices are out of order the call fails, and SciPy sorts them."""
        return Compressed(ctx.shapes[0], self.format == "csr", data, indices, indptr).fully_checked(ctx)

    def L_op(self, inputs: Operands, outputs: Operands, output_grads: Operands) -> Gradients:
        x, g = map(as_sparse_variable, (*outputs, *output_grads))
        stored = stored_values(g, x)  # kernels can add up these, but not sparse matrices
        return super().L_op(inputs, outputs, [g if stored is None else with_data(x, stored)])

    def first_gradient(self, g: Sparse, data: Tensor, indices: Tensor, indptr: Tensor, shape: Tensor) -> Tensor:
        return get_item_2lists(g, *_coordinates(self.format, indices, indptr))


class WithData(FirstInputOnly[Sparse]):
    """`WithData()(data, x)` has the structure of `x`, with other values."""

    MISFIT = "there are {} values and {} indices."

    def make_node(self, data: TensorLike, x: SparseLike) -> SparseNode:
        data = _vector(self, data)
        x = as_sparse_variable(x)
        return self.to_sparse([data, x], x.format, data.dtype)

    def shapes(self, require: Require, data: Dims, x: Dims) -> Shapes:
        return [x]

    def compute(self, data: np.ndarray, x: spmatrix) -> spmatrix:
        if len(data) != x.nnz:
            raise ValueError(self.MISFIT.format(len(data), x.nnz))
        return type(x)((data, x.indices[: x.nnz], x.indptr), x.shape, copy=True)

    def keeps_structure_of(self, node: SparseNode) -> Operand:
        return node.inputs[1]

    def first_gradient(self, g: Sparse, data: Tensor, x: Sparse) -> Tensor:
        stored = stored_values(g, x)
        return get_item_2lists(g, *coordinates(x)) if stored is None else stored

    def lower_to(self, ctx: Lowering, node: SparseNode, data: View, x: Compressed) -> View:
        ctx.same(data.shape[0], x.entries, self.MISFIT, data.shape[0], x.entries)
        return x.with_data(data)


class Lines(SparseOp[Tensor]):
    """From `indptr`, the row (or in "csc" the column) of each entry. Kernels need `indices`, to count the entries."""

    def make_node(self, indptr: TensorLike, *indices: TensorLike) -> SparseNode:
        return self.to_dense([_indices(self, x) for x in (indptr, *indices)], "int32")

    def shapes(self, require: Require, indptr: Dims, *indices: Dims) -> Shapes:
        return [[require.unknown()]]

    def compute(self, indptr: np.ndarray, *indices: np.ndarray) -> np.ndarray:
        return np.repeat(np.arange(len(indptr) - 1, dtype="int32"), np.diff(indptr))

    def lowers(self, node: SparseNode, device: Target) -> bool:
        return len(node.inputs) > 1 and super().lowers(node, device)

    def lower_to(self, ctx: Lowering, node: SparseNode, indptr: View, indices: View) -> View:
        return compressed.line_numbers(ctx, indptr, indices.shape[0])


class FromEntries(Formatted):
    """`FromEntries(format)(data, rows, columns, shape)` has each of `data` at its position. Repeats add up."""

    def make_node(self, data: TensorLike, rows: TensorLike, columns: TensorLike, shape: TensorLike) -> SparseNode:
        data = _vector(self, data)
        inputs = [data, _indices(self, rows), _indices(self, columns), as_shape_vector(shape, self)]
        return self.to_sparse(inputs, self.format, data.dtype)

    def size_inputs(self, node: SparseNode) -> Sequence[int]:
        return [3]

    def shapes(self, require: Require, data: Dims, rows: Dims, columns: Dims, _: Dims) -> Shapes:
        message = "there are {} values, {} row indices and {} column indices."
        for indices in rows, columns:
            require.same(data[0], indices[0], message, data[0], rows[0], columns[0])
        return [[require.natural(size) for size in require.sizes(3, 2)]]

    def compute(self, data: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: np.ndarray) -> spmatrix:
        return scipy_matrix(self.format)((data, (rows, columns)), tuple(shape))

    def first_gradient(self, g: Sparse, data: Tensor, rows: Tensor, columns: Tensor, shape: Tensor) -> Tensor:
        return get_item_2lists(g, rows, columns)


class GetItem2Lists(FirstInputOnly[Tensor]):
    """`x[rows, columns]` for two vectors of indices, as a dense vector."""

    def make_node(self, x: SparseLike, rows: TensorLike, columns: TensorLike) -> SparseNode:
        x = as_sparse_variable(x)
        return self.to_dense([x, _indices(self, rows), _indices(self, columns)], x.dtype, broadcasts=False)

    def shapes(self, require: Require, x: Dims, rows: Dims, columns: Dims) -> Shapes:
        message = "there are {} row indices and {} column indices."
        return [[require.same(rows[0], columns[0], message, rows[0], columns[0], kind=IndexError)]]

    def compute(self, x: spmatrix, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if not len(rows):  # for which SciPy would give a sparse matrix
            return np.empty(0, x.dtype)
        return np.asarray(x[rows, columns]).ravel()

    def first_gradient(self, g: Tensor, x: Sparse, rows: Tensor, columns: Tensor) -> Sparse:
        height, width = sizes = shape(x)
        return FromEntries(x.format)(g, _wrapped(rows, height), _wrapped(columns, width), sizes)

    def lower_to(self, ctx: Lowering, node: SparseNode, x: Compressed, rows: View, columns: View) -> View:
        return compressed.elements(ctx, x, ctx.indices(rows, x.shape[0], 0), ctx.indices(columns, x.shape[1], 1))


class Take(FirstInputOnly[Sparse]):
    """The rows (`axis` 0) or the columns at a vector of indices."""

    __props__ = ("axis",)

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def make_node(self, x: SparseLike, indices: TensorLike) -> SparseNode:
        x = as_sparse_variable(x)
        return self.to_sparse([x, _indices(self, indices)], x.format, x.dtype)

    def shapes(self, require: Require, x: Dims, indices: Dims) -> Shapes:
        result = list(x)
        result[self.axis] = indices[0]
        return [result]

    def compute(self, x: spmatrix, indices: np.ndarray) -> spmatrix:
        return x[indices] if self.axis == 0 else x[:, indices]

    def first_gradient(self, g: Sparse, x: Sparse, indices: Tensor) -> Sparse:
        sources = _wrapped(indices, shape(x)[self.axis])
        position = list(coordinates(g))
        position[self.axis] = sources[position[self.axis]]
        return FromEntries(x.format)(csm_data(g), *position, shape(x))


class DenseFromSparse(FirstInputOnly[Tensor]):
    """A sparse matrix as a tensor. Its gradient is `structured`, or else regular."""

    __props__ = ("structured",)

    def __init__(self, structured: bool = True) -> None:
        self.structured = bool(structured)

    def make_node(self, x: SparseLike) -> SparseNode:
        x = as_sparse_variable(x)
        return self.to_dense([x], x.dtype)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        return [x]

    def compute(self, x: spmatrix) -> np.ndarray:
        return np.asarray(x.toarray())

    def first_gradient(self, g: Tensor, x: Sparse) -> Sparse:
        if self.structured:
            return with_data(x, g[coordinates(x)])
        return SparseFromDense(x.format)(g)

    def lower_to(self, ctx: Lowering, node: SparseNode, x: Compressed) -> View:
        return compressed.to_dense(ctx, x)


class SparseFromDense(Formatted):
    """A tensor of rank 2 or less as a sparse matrix. A vector becomes a row."""

    def make_node(self, x: TensorLike) -> SparseNode:
        x = as_tensor_variable(x)
        if x.ndim > 2:
            raise TypeError(f"{self}: a sparse matrix has 2 dimensions, but {x} has {x.ndim}.")
        return self.to_sparse([as_tensor_variable(x, ndim=2)], self.format, x.dtype)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        return [x]

    def compute(self, x: np.ndarray) -> spmatrix:
        return scipy_matrix(self.format)(x)

    def first_gradient(self, g: Sparse, x: Tensor) -> Tensor:
        return densify(g)


class Transpose(FirstInputOnly[Sparse]):
    """The transpose, which is in the other format, so that nothing moves."""

    def make_node(self, x: SparseLike) -> SparseNode:
        x = as_sparse_variable(x)
        return self.to_sparse([x], TRANSPOSED[x.format], x.dtype)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        return [x[::-1]]

    def compute(self, x: spmatrix) -> spmatrix:
        return x.T

    def first_gradient(self, g: Sparse, x: Sparse) -> Sparse:
        return self(g)

    def lower_to(self, ctx: Lowering, node: SparseNode, x: Compressed) -> View:
        return x.transposed()


class Remove0(FirstInputOnly[Sparse]):
    """The same matrix, without the zeros that it stores."""

    def __init__(self, inplace: bool = False) -> None:
        """`inplace` is accepted and ignored."""

    def make_node(self, x: SparseLike) -> SparseNode:
        x = as_sparse_variable(x)
        return self.to_sparse([x], x.format, x.dtype)

    def shapes(self, require: Require, x: Dims) -> Shapes:
        return [x]

    def compute(self, x: spmatrix) -> spmatrix:
        x = x.copy()
        x.eliminate_zeros()
        return x

    def first_gradient(self, g: Sparse, x: Sparse) -> Sparse:
        return g


class Stack(SparseOp[Sparse]):
    """Join sparse matrices along `axis`. The result has `format`, by default "csc", and `dtype`, by default theirs."""

    __props__ = ("format", "dtype")
    axis: int

    def __init__(self, format: str | None = None, dtype: DTypeLike = None) -> None:
        self.format = check_format(format or "csc")
        self.dtype = dtype

    def make_node(self, *blocks: SparseLike) -> SparseNode:
        if not blocks:
            raise ValueError(f"{self}: there is nothing to join.")
        inputs = [as_sparse_variable(block) for block in blocks]
        dtype = self.dtype or upcast(*(x.dtype for x in inputs))
        return self.to_sparse(inputs, self.format, dtype_name(dtype))

    def shapes(self, require: Require, first: Dims, *others: Dims) -> Shapes:
        across = 1 - self.axis
        result = list(first)
        for block in others:
            require.same(first[across], block[across], "cannot join matrices of shapes {} and {}.", first, block)
            result[self.axis] += block[self.axis]
        return [result]

    def compute(self, *blocks: spmatrix) -> spmatrix:
        from scipy.sparse import hstack, vstack

        join = vstack if self.axis == 0 else hstack
        return join(blocks, self.format)

    def L_op(self, inputs: Operands, outputs: Operands, output_grads: Operands) -> Gradients:
        gradients = []
        start: Tensor | int = 0
        for x in inputs:
            stop = start + shape(x)[self.axis]
            block = Take(self.axis)(output_grads[0], arange(start, stop, dtype="int64"))
            if x.type.element.is_float and block.type.element.is_float and block.dtype != x.dtype:
                block = VStack(block.format, x.dtype)(block)
            gradients.append(like(block, x))
            start = stop
        return gradients


class VStack(Stack):
    """One above another."""

    axis = 0


class HStack(Stack):
    """Side by side."""

    axis = 1


csm_properties = CSMProperties()
CSR = CSM("csr")
CSC = CSM("csc")
get_item_2lists = GetItem2Lists()
dense_from_sparse = DenseFromSparse()
densify = DenseFromSparse(structured=False)
csr_from_dense = SparseFromDense("csr")
csc_from_dense = SparseFromDense("csc")
transpose = Transpose()
remove0 = Remove0()


def csm_data(x: SparseLike) -> Tensor:
    """The stored values of a sparse matrix."""
    return csm_properties(x)[0]


def csm_indices(x: SparseLike) -> Tensor:
    """The column of each stored value, or in "csc" its row."""
    return csm_properties(x)[1]


def csm_indptr(x: SparseLike) -> Tensor:
    """Where each row, or in "csc" each column, starts among the stored values."""
    return csm_properties(x)[2]


def csm_shape(x: SparseLike) -> Tensor:
    """The shape of a sparse matrix, as int32."""
    return csm_properties(x)[3]


def shape(x: SparseLike) -> Tensor:
    """The shape of a sparse matrix, as an int64 vector that is known to have two elements."""
    x = as_sparse_variable(x)
    return make_vector(Shape_i(0)(x), Shape_i(1)(x))


def _coordinates(format: str, indices: Tensor, indptr: Tensor) -> tuple[Tensor, Tensor]:
    lines = Lines()(indptr, indices)
    return (lines, indices) if format == "csr" else (indices, lines)


def coordinates(x: SparseLike) -> tuple[Tensor, Tensor]:
    """The row and the column of each stored value."""
    x = as_sparse_variable(x)
    _, indices, indptr, _ = csm_properties(x)
    return _coordinates(x.format, indices, indptr)


def _wrapped(indices: Tensor, size: Tensor) -> Tensor:
    return switch(indices < 0, indices + size, indices)


def with_data(x: SparseLike, data: TensorLike) -> Sparse:
    """The structure of `x`, with other values."""
    return WithData()(data, x)


def pattern_of(x: Sparse) -> tuple[Sparse, bool]:
    """The earliest matrix whose structure `x` is known to have, and whether it has that transposed."""
    transposed = False
    while (node := x.owner) is not None:
        source = None
        if isinstance(node.op, Transpose) or isinstance(node.op, SparseTransfer):
            source = node.inputs[0]
        elif isinstance(node.op, SparseOp):
            source = node.op.keeps_structure_of(cast("SparseNode", node))
        if not is_sparse(source):
            break
        transposed ^= isinstance(node.op, Transpose)
        x = source
    return x, transposed


def stored_values(g: Sparse, x: Sparse) -> Tensor | None:
    """The values of `g` at the entries of `x`, if it is a sum of matrices that are known to have just those."""
    terms = []
    pending = [(g, False)]
    pattern, is_turned = pattern_of(x)
    while pending:
        term, transposed = pending.pop()
        node = term.owner
        if pattern_of(term) == (pattern, is_turned ^ transposed):
            while term.owner is not None and isinstance(term.owner.op, Transpose):
                term = as_sparse_variable(term.owner.inputs[0])
            is_made = term.owner is not None and isinstance(term.owner.op, WithData)
            terms.append(term.owner.inputs[0] if term.owner and is_made else csm_data(term))
        elif node is not None and isinstance(node.op, Transpose):
            pending.append((as_sparse_variable(node.inputs[0]), not transposed))
        elif node is not None and isinstance(node.op, SparseOp) and node.op.adds_inputs:
            pending += [(as_sparse_variable(each), transposed) for each in node.inputs]
        else:
            return None
    return add(*terms) if len(terms) > 1 else as_tensor_variable(terms[0])


def like(gradient: Operand, x: Operand) -> Operand:
    """`gradient`, stored the way that `x` is."""
    if not is_sparse(x):
        return densify(gradient) if is_sparse(gradient) else gradient
    if not is_sparse(gradient):
        return SparseFromDense(x.format)(gradient)
    if gradient.format != x.format:
        return VStack(x.format)(gradient)  # a stack of one converts it
    return gradient
