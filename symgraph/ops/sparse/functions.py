"""Functions that convert, join and index sparse matrices, made of the ops in structure.py."""

from __future__ import annotations

from collections.abc import Iterable

from symgraph.ops import math
from symgraph.ops.alloc import arange, ones_like, zeros, zeros_like
from symgraph.ops.methods import DTypeLike, Index, Tensor, TensorLike
from symgraph.ops.sparse.methods import Operand, Sparse, SparseLike
from symgraph.ops.sparse.structure import (
    CSC,
    CSM,
    HStack,
    Take,
    VStack,
    csm_data,
    csm_indptr,
    csm_shape,
    get_item_2lists,
    shape,
    with_data,
)
from symgraph.ops.sparse.type import as_sparse_variable
from symgraph.ops.type import as_tensor_variable


def cast(variable: SparseLike, dtype: DTypeLike) -> Sparse:
    """A sparse matrix converted to `dtype`."""
    x = as_sparse_variable(variable)
    return x if x.dtype == dtype else with_data(x, math.cast(csm_data(x), dtype))


def sp_ones_like(x: SparseLike) -> Sparse:
    """Ones, wherever `x` stores a value."""
    x = as_sparse_variable(x)
    return with_data(x, ones_like(csm_data(x)))


def sp_zeros_like(x: SparseLike) -> Sparse:
    """A matrix like `x` that stores nothing."""
    x = as_sparse_variable(x)
    return CSM(x.format)(zeros([0], x.dtype), zeros([0], "int32"), zeros_like(csm_indptr(x)), csm_shape(x))


def hstack(blocks: Iterable[SparseLike], format: str | None = None, dtype: DTypeLike = None) -> Sparse:
    """Sparse matrices side by side."""
    return HStack(format, dtype)(*blocks)


def vstack(blocks: Iterable[SparseLike], format: str | None = None, dtype: DTypeLike = None) -> Sparse:
    """Sparse matrices, one above another."""
    return VStack(format, dtype)(*blocks)


def diag(x: SparseLike) -> Tensor:
    """The main diagonal of a sparse matrix, as a dense vector."""
    steps = arange(math.minimum(*shape(x)))
    return get_item_2lists(x, steps, steps)


def square_diagonal(diag: TensorLike) -> Sparse:
    """The "csc" matrix that has the vector `diag` as its diagonal."""
    n = as_tensor_variable(diag).shape[0]
    return CSC(diag, arange(n), arange(n + 1), [n, n])


def getitem(x: Sparse, key: Index) -> Operand:
    """Slices and one vector of indices give a sparse matrix; two vectors a dense vector, and two integers a scalar."""
    entries = key if isinstance(key, tuple) else (key, slice(None))
    if len(entries) != 2:
        raise IndexError(f"A sparse matrix takes one or two indices, not {len(entries)}.")
    rows, columns = entries
    if isinstance(rows, slice) or isinstance(columns, slice):
        return _take(_take(x, 0, rows), 1, columns)
    return _elements(x, as_tensor_variable(rows), as_tensor_variable(columns))


def _take(x: Sparse, axis: int, entry: slice | TensorLike) -> Sparse:
    if not isinstance(entry, slice):
        if as_tensor_variable(entry).ndim == 0:
            raise IndexError("There are no sparse vectors: take the slice i:i + 1 rather than i.")
        return Take(axis)(x, entry)
    if entry.start is None and entry.stop is None and entry.step is None:
        return x
    return Take(axis)(x, arange(shape(x)[axis])[entry])


def _elements(x: Sparse, rows: Tensor, columns: Tensor) -> Tensor:
    if rows.ndim == columns.ndim == 0:
        return get_item_2lists(x, rows[None], columns[None])[0]
    return get_item_2lists(x, rows, columns)
