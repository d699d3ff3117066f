"""Building sparse matrices, taking them apart, and rearranging them.

The gradient of a sparse variable is sparse, in the same format. A *structured* gradient has entries only where the
variable has; a *regular* one is that of the dense matrix.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgraph.graph.basic import Apply
from symgraph.graph.op import Op
from symgraph.ops.alloc import arange, ones_like, zeros, zeros_like
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.elemwise import output
from symgraph.ops.host import HostOp
from symgraph.ops.math import cast as cast_tensor
from symgraph.ops.math import minimum, switch
from symgraph.ops.shape import as_shape_vector, make_vector, specify_shape
from symgraph.ops.sparse.type import (
    SparseType,
    as_sparse_variable,
    check_format,
    is_sparse,
    scipy_matrix,
)
from symgraph.ops.type import as_tensor_variable, integer_dtypes, upcast

OTHER = {"csr": "csc", "csc": "csr"}


def _vector(op: Op, x: Any, integers: bool = False) -> Any:
    x = as_tensor_variable(x)
    if x.ndim != 1 or (integers and x.dtype not in integer_dtypes):
        raise TypeError(f"{op}: expected a vector{' of integers' * integers}, got {x.type}.")
    return x


class FirstInputOnly(HostOp):
    """An op whose other inputs are indices and sizes."""

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[k == 0] for k in range(len(node.inputs))]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return [self.first_gradient(output_grads[0], *inputs), *(disconnected() for _ in inputs[1:])]

    first_gradient: Any


class Formatted(FirstInputOnly):
    """An op that is told the format of its result."""

    __props__: tuple[str, ...] = ("format",)

    def __init__(self, format: str) -> None:
        self.format = check_format(format)


class CSMProperties(HostOp):
    """The data, indices, indptr and shape of a sparse matrix."""

    def make_node(self, x: Any) -> Apply:
        x = as_sparse_variable(x)
        return Apply(self, [x], [output(dtype, [False]) for dtype in (x.dtype, "int32", "int32", "int32")])

    def compute(self, x: Any) -> Any:
        if max(x.nnz, *x.shape) >= 2**31:
            raise OverflowError(f"a matrix of shape {x.shape} with {x.nnz} entries is too large for int32 indices.")
        return x.data[: x.nnz], x.indices[: x.nnz], x.indptr, x.shape

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True, False, False, False]]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return [with_data(inputs[0], output_grads[0])]


class CSM(Formatted):
    """`CSM(format)(data, indices, indptr, shape)` is the matrix that SciPy makes of those."""

    def make_node(self, data: Any, indices: Any, indptr: Any, shape: Any) -> Apply:
        inputs = [_vector(self, data), _vector(self, indices, True), _vector(self, indptr, True)]
        return Apply(self, [*inputs, as_shape_vector(shape, self)], [SparseType(self.format, inputs[0].dtype)()])

    def compute(self, data: Any, indices: Any, indptr: Any, shape: Any) -> Any:
        result = scipy_matrix(self.format)((data, indices, indptr), tuple(shape), copy=True)
        result.check_format()  # SciPy's routines trust the indices
        return result

    def first_gradient(self, g: Any, data: Any, indices: Any, indptr: Any, shape: Any) -> Any:
        return get_item_2lists(g, *_coordinates(self.format, indices, indptr))


class Lines(HostOp):
    """From `indptr`, the row (or in "csc" the column) of each entry."""

    def make_node(self, indptr: Any) -> Apply:
        return Apply(self, [_vector(self, indptr, True)], [output("int32", [False])])

    def compute(self, indptr: Any) -> Any:
        return np.repeat(np.arange(len(indptr) - 1, dtype="int32"), np.diff(indptr))


class FromEntries(Formatted):
    """`FromEntries(format)(data, rows, columns, shape)` has each of `data` at its position. Repeats add up."""

    def make_node(self, data: Any, rows: Any, columns: Any, shape: Any) -> Apply:
        inputs = [_vector(self, data), _vector(self, rows, True), _vector(self, columns, True)]
        return Apply(self, [*inputs, as_shape_vector(shape, self)], [SparseType(self.format, inputs[0].dtype)()])

    def compute(self, data: Any, rows: Any, columns: Any, shape: Any) -> Any:
        return scipy_matrix(self.format)((data, (rows, columns)), tuple(shape))

    def first_gradient(self, g: Any, data: Any, rows: Any, columns: Any, shape: Any) -> Any:
        return get_item_2lists(g, rows, columns)


class GetItem2Lists(FirstInputOnly):
    """`x[rows, columns]` for two vectors of indices, as a dense vector."""

    def make_node(self, x: Any, rows: Any, columns: Any) -> Apply:
        x = as_sparse_variable(x)
        return Apply(self, [x, _vector(self, rows, True), _vector(self, columns, True)], [output(x.dtype, [False])])

    def compute(self, x: Any, rows: Any, columns: Any) -> Any:
        if len(rows) != len(columns):
            raise IndexError(f"there are {len(rows)} row indices and {len(columns)} column indices.")
        return np.asarray(x[rows, columns]).ravel() if len(rows) else ()

    def first_gradient(self, g: Any, x: Any, *indices: Any) -> Any:
        return FromEntries(x.format)(g, *map(_wrapped, indices, shape(x)), shape(x))


class Take(FirstInputOnly):
    """The rows (`axis` 0) or the columns at a vector of indices."""

    __props__ = ("axis",)

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def make_node(self, x: Any, indices: Any) -> Apply:
        x = as_sparse_variable(x)
        return Apply(self, [x, _vector(self, indices, True)], [x.type()])

    def compute(self, x: Any, indices: Any) -> Any:
        return x[:, indices] if self.axis else x[indices]

    def first_gradient(self, g: Any, x: Any, indices: Any) -> Any:
        position = list(coordinates(g))
        position[self.axis] = _wrapped(indices, shape(x)[self.axis])[position[self.axis]]
        return FromEntries(x.format)(csm_data(g), *position, shape(x))


class DenseFromSparse(FirstInputOnly):
    """A sparse matrix as a tensor. Its gradient is `structured`, or else regular."""

    __props__ = ("structured",)

    def __init__(self, structured: bool = True) -> None:
        self.structured = bool(structured)

    def make_node(self, x: Any) -> Apply:
        x = as_sparse_variable(x)
        return Apply(self, [x], [output(x.dtype, x.broadcastable)])

    def compute(self, x: Any) -> Any:
        return x.toarray()

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [list(shape(node.inputs[0]))]

    def first_gradient(self, g: Any, x: Any) -> Any:
        return with_data(x, g[coordinates(x)]) if self.structured else SparseFromDense(x.format)(g)


class SparseFromDense(Formatted):
    """A tensor of rank 2 or less as a sparse matrix. A vector becomes a row."""

    def make_node(self, x: Any) -> Apply:
        x = as_tensor_variable(x)
        if x.ndim > 2:
            raise TypeError(f"{self}: a sparse matrix has 2 dimensions, but {x} has {x.ndim}.")
        return Apply(self, [as_tensor_variable(x, ndim=2)], [SparseType(self.format, x.dtype)()])

    def compute(self, x: Any) -> Any:
        return scipy_matrix(self.format)(x)

    def first_gradient(self, g: Any, x: Any) -> Any:
        return densify(g)


class Transpose(FirstInputOnly):
    """The transpose, which is in the other format, so that nothing moves."""

    def make_node(self, x: Any) -> Apply:
        x = as_sparse_variable(x)
        return Apply(self, [x], [SparseType(OTHER[x.format], x.dtype)()])

    def compute(self, x: Any) -> Any:
        return x.T

    def first_gradient(self, g: Any, x: Any) -> Any:
        return self(g)


class Remove0(FirstInputOnly):
    """The same matrix, without the zeros that it stores."""

    def __init__(self, inplace: bool = False) -> None:
        """`inplace` is accepted and ignored."""

    def make_node(self, x: Any) -> Apply:
        x = as_sparse_variable(x)
        return Apply(self, [x], [x.type()])

    def compute(self, x: Any) -> Any:
        x = x.copy()
        x.eliminate_zeros()
        return x

    def first_gradient(self, g: Any, x: Any) -> Any:
        return g


class Stack(HostOp):
    """Join sparse matrices along `axis`. The result has `format`, by default "csc", and `dtype`, by default theirs."""

    __props__ = ("format", "dtype")
    axis: int

    def __init__(self, format: str | None = None, dtype: Any = None) -> None:
        self.format, self.dtype = check_format(format or "csc"), dtype

    def make_node(self, *blocks: Any) -> Apply:
        if not blocks:
            raise ValueError(f"{self}: there is nothing to join.")
        inputs = [as_sparse_variable(block) for block in blocks]
        return Apply(self, inputs, [SparseType(self.format, self.dtype or upcast(*(x.dtype for x in inputs)))()])

    def compute(self, *blocks: Any) -> Any:
        from scipy.sparse import hstack, vstack

        return (hstack if self.axis else vstack)(blocks, self.format)

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        gradients, start = [], 0
        for x in inputs:
            stop = start + shape(x)[self.axis]
            gradients.append(like(Take(self.axis)(output_grads[0], arange(start, stop, dtype="int64")), x))
            start = stop
        return gradients


class VStack(Stack):
    """One above another."""

    axis = 0


class HStack(Stack):
    """Side by side."""

    axis = 1


csm_properties = CSMProperties()
CSR, CSC = CSM("csr"), CSM("csc")
get_item_2lists = GetItem2Lists()
dense_from_sparse, densify = DenseFromSparse(), DenseFromSparse(structured=False)
csr_from_dense, csc_from_dense = SparseFromDense("csr"), SparseFromDense("csc")
transpose = Transpose()
remove0 = Remove0()


def csm_data(x: Any) -> Any:
    """The stored values of a sparse matrix."""
    return csm_properties(x)[0]


def csm_indices(x: Any) -> Any:
    """The column of each stored value, or in "csc" its row."""
    return csm_properties(x)[1]


def csm_indptr(x: Any) -> Any:
    """Where each row, or in "csc" each column, starts among the stored values."""
    return csm_properties(x)[2]


def csm_shape(x: Any) -> Any:
    """The shape of a sparse matrix, as int32."""
    return csm_properties(x)[3]


def shape(x: Any) -> Any:
    sizes = cast_tensor(csm_shape(x), "int64")
    return make_vector(sizes[0], sizes[1])


def _coordinates(format: str, indices: Any, indptr: Any) -> tuple[Any, Any]:
    return (Lines()(indptr), indices) if format == "csr" else (indices, Lines()(indptr))


def coordinates(x: Any) -> tuple[Any, Any]:
    """The row and the column of each stored value."""
    return _coordinates(x.format, *csm_properties(x)[1:3])


def _wrapped(indices: Any, size: Any) -> Any:
    return switch(indices < 0, indices + size, indices)


def with_data(x: Any, data: Any) -> Any:
    """The structure of `x`, with other values."""
    return CSM(x.format)(data, *csm_properties(x)[1:])


def like(gradient: Any, x: Any) -> Any:
    """`gradient`, stored the way that `x` is."""
    if not is_sparse(x):
        return densify(gradient) if is_sparse(gradient) else gradient
    if not is_sparse(gradient):
        return SparseFromDense(x.format)(gradient)
    return gradient if gradient.format == x.format else VStack(x.format)(gradient)


def same_shape(dense: Any, x: Any) -> Any:
    """A tensor as a matrix of the shape of `x`. As ever, only its broadcastable axes are repeated."""
    dense = as_tensor_variable(dense, ndim=2)
    sizes = [1 if one else size for one, size in zip(dense.broadcastable, shape(x), strict=True)]
    return specify_shape(dense, sizes)


def cast(variable: Any, dtype: Any) -> Any:
    """A sparse matrix converted to `dtype`."""
    x = as_sparse_variable(variable)
    return x if x.dtype == dtype else with_data(x, cast_tensor(csm_data(x), dtype))


def sp_ones_like(x: Any) -> Any:
    """Ones, wherever `x` stores a value."""
    return with_data(x := as_sparse_variable(x), ones_like(csm_data(x)))


def sp_zeros_like(x: Any) -> Any:
    """A matrix like `x` that stores nothing."""
    x = as_sparse_variable(x)
    return CSM(x.format)(zeros([0], x.dtype), zeros([0], "int32"), zeros_like(csm_indptr(x)), csm_shape(x))


def hstack(blocks: Sequence[Any], format: str | None = None, dtype: Any = None) -> Any:
    """Sparse matrices side by side."""
    return HStack(format, dtype)(*blocks)


def vstack(blocks: Sequence[Any], format: str | None = None, dtype: Any = None) -> Any:
    """Sparse matrices, one above another."""
    return VStack(format, dtype)(*blocks)


def diag(x: Any) -> Any:
    """The main diagonal of a sparse matrix, as a dense vector."""
    steps = arange(minimum(*shape(x)))
    return get_item_2lists(x, steps, steps)


def square_diagonal(diag: Any) -> Any:
    """The "csc" matrix that has the vector `diag` as its diagonal."""
    n = as_tensor_variable(diag).shape[0]
    return CSC(diag, arange(n), arange(n + 1), [n, n])


def getitem(x: Any, key: Any) -> Any:
    """Slices and one vector of indices give a sparse matrix; two vectors a dense vector, and two integers a scalar."""
    key = key if isinstance(key, tuple) else (key, slice(None))
    if len(key) != 2:
        raise IndexError(f"A sparse matrix takes one or two indices, not {len(key)}.")
    if not any(isinstance(entry, slice) for entry in key):
        rows, columns = map(as_tensor_variable, key)
        single = rows.ndim == columns.ndim == 0
        return get_item_2lists(x, rows[None], columns[None])[0] if single else get_item_2lists(x, rows, columns)
    for axis, entry in enumerate(key):
        if not isinstance(entry, slice):
            if as_tensor_variable(entry).ndim == 0:
                raise IndexError("There are no sparse vectors: take the slice i:i + 1 rather than i.")
            x = Take(axis)(x, entry)
        elif any(part is not None for part in (entry.start, entry.stop, entry.step)):
            x = Take(axis)(x, arange(shape(x)[axis])[entry])
    return x
