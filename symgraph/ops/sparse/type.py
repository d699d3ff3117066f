"""Sparse types, variables and constants."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from symgraph.dtype import FLOAT16
from symgraph.graph.basic import Apply, ArrayType, Constant, Variable
from symgraph.graph.compound import Arrays, CompoundType
from symgraph.graph.shared import SharedVariable, shared_constructor
from symgraph.kernel.algorithms.compressed import Compressed
from symgraph.kernel.view import View
from symgraph.ops import sparse
from symgraph.ops.methods import DTypeLike
from symgraph.ops.sparse.methods import Operand, OperandLike, Sparse, SparseLike
from symgraph.ops.type import TensorType, as_tensor_variable, dtype_name

if TYPE_CHECKING:
    from scipy.sparse import spmatrix

FORMATS = ("csr", "csc")
_INT32 = np.dtype("int32")


@cache
def scipy_matrix(format: str) -> type[spmatrix]:
    """SciPy's class for a format."""
    import scipy.sparse

    classes: dict[str, type[spmatrix]] = {"csr": scipy.sparse.csr_matrix, "csc": scipy.sparse.csc_matrix}
    return classes[format]


def is_sparse_value(value: object) -> TypeGuard[spmatrix]:
    """Whether `value` is one of SciPy's sparse matrices or arrays."""
    loaded = sys.modules.get("scipy.sparse")  # if it is not, nobody can have made one
    return loaded is not None and loaded.issparse(value)


def check_format(format: str) -> str:
    if format not in FORMATS:
        raise ValueError(f'A sparse format must be "csr" or "csc", not {format!r}.')
    return format


def _compressed_fault(matrix: spmatrix) -> str | None:
    data, indices, indptr = parts = matrix.data, matrix.indices, matrix.indptr
    if not all(isinstance(part, np.ndarray) and part.ndim == 1 for part in parts):
        return "its data, indices and indptr must be vectors"
    if indices.dtype.kind != "i" or indptr.dtype.kind != "i":
        return "its indices and indptr must be signed integers"
    lines, width = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
    if len(indptr) != lines + 1:
        return f"its indptr must have length {lines + 1}, not {len(indptr)}"
    if len(data) != len(indices):
        return f"there are {len(data)} values and {len(indices)} indices"
    if indptr[0] != 0 or indptr[-1] > len(indices) or (indptr[1:] < indptr[:-1]).any():
        return f"its indptr must rise from 0 to at most {len(indices)}"
    used = indices[: indptr[-1]]
    if len(used) and (used.min() < 0 or used.max() >= width):
        return f"its indices must lie from 0 to {width - 1}, not from {used.min()} to {used.max()}"
    return None


def _fault(matrix: spmatrix) -> str | None:
    if matrix.format in FORMATS:
        return _compressed_fault(matrix)
    if matrix.format == "coo":
        for positions, size in zip((matrix.row, matrix.col), matrix.shape, strict=True):
            if positions.shape != matrix.data.shape:
                return f"there are {len(matrix.data)} values and {len(positions)} indices"
            if len(positions) and (positions.min() < 0 or positions.max() >= size):
                return f"an index lies outside an axis of size {size}"
    if matrix.format == "lil" and list(map(len, matrix.rows)) != list(map(len, matrix.data)):
        return "each row must have as many values as indices"
    if matrix.format == "bsr":
        try:
            matrix.check_format(full_check=True)
        except ValueError as error:
            return str(error)
    return None


def check_structure(matrix: spmatrix) -> None:
    """Raise ValueError if the arrays of a matrix do not fit together. SciPy's routines trust them, and would crash."""
    fault = _fault(matrix) if matrix.ndim == 2 else None
    if fault:
        raise ValueError(f"A sparse matrix of shape {matrix.shape} is malformed: {fault}.")


def _is_known_canonical(matrix: spmatrix) -> bool:
    """Whether SciPy remembers so. To find it out, it would walk the arrays."""
    return bool(vars(matrix).get("_has_canonical_format"))


@lru_cache(64)
def outline(size: int) -> np.ndarray:
    """An array of no elements, whose shape holds a size."""
    return np.empty((0, size), bool)


def _is_plain(part: object, dtype: np.dtype) -> bool:
    return type(part) is np.ndarray and part.dtype == dtype and part.ndim == 1 and part.flags.aligned


class SparseType(CompoundType):
    """Matrices of one dtype, compressed by row ("csr") or by column ("csc"). Indices are kept sorted and distinct."""

    ndim = 2
    broadcastable = (False, False)
    shape = (None, None)

    def __init__(self, format: str, dtype: DTypeLike) -> None:
        self.format = check_format(format)
        self.dtype = dtype_name(dtype)
        if self.element is FLOAT16:
            raise TypeError("SciPy has no sparse matrices of float16.")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.format == other.format and self.dtype == other.dtype

    def __hash__(self) -> int:
        return hash((self.format, self.dtype))

    def __repr__(self) -> str:
        return f"Sparse[{self.dtype}, {self.format}]"

    def filter(self, value: OperandLike, strict: bool = False, allow_downcast: bool | None = None) -> spmatrix:
        matrix: spmatrix = value
        if type(matrix) is not scipy_matrix(self.format) or matrix.dtype != self.dtype:
            matrix = self._convert(value, strict, allow_downcast)
        if _is_known_canonical(matrix):  # whatever reads it checks it, as it may have been changed since
            return matrix
        check_structure(matrix)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return matrix

    def _convert(self, value: object, strict: bool, allow_downcast: bool | None) -> spmatrix:
        if strict and not (is_sparse_value(value) and value.format == self.format and value.dtype == self.dtype):
            raise TypeError(f"{self} is strict, so cannot take this {type(value).__name__}.")
        if not is_sparse_value(value):
            value = TensorType(self.dtype, self.broadcastable).filter(value, allow_downcast=allow_downcast)
        elif value.ndim != 2:
            raise TypeError(f"{self} has 2 dimensions, but the value has shape {value.shape}.")
        elif not (allow_downcast or np.can_cast(value.dtype, self.dtype)):
            raise TypeError(f"{self} cannot hold a matrix of {value.dtype} without losing precision.")
        elif value.format != self.format or value.dtype != self.dtype:
            check_structure(value)
        else:  # a sparse array, whose indices often have 64 bits for no need
            if not _is_known_canonical(value):
                check_structure(value)
            matrix = scipy_matrix(self.format)((value.data, value.indices, value.indptr), value.shape)
            matrix.has_canonical_format = value.has_canonical_format
            return matrix
        return scipy_matrix(self.format)(value, dtype=self.dtype)

    def convert_variable(self, variable: Variable) -> Variable | None:
        return as_sparse_variable(variable) if is_sparse(variable) and variable.type.on_host() == self else None

    def on_host(self) -> SparseType:
        return self

    def to_host(self, variable: Variable) -> Sparse:
        assert is_sparse(variable)
        return variable

    # As kernels see it. Two arrays of no elements carry the sizes.

    def part_types(self) -> Sequence[ArrayType]:
        positions = TensorType("int32", [False])
        outline = TensorType("bool", [False, False])
        return TensorType(self.dtype, [False]), positions, positions, outline, outline

    def split(self, value: spmatrix) -> Arrays:
        data, indices, indptr = value.data, value.indices, value.indptr
        rows, columns = value.shape
        if not (_is_plain(data, self.element.numpy) and _is_plain(indices, _INT32) and _is_plain(indptr, _INT32)):
            check_structure(value)
            data = np.require(data, self.element.numpy, "A")
            # Only those of a matrix that is too large for kernels can wrap.
            indices, indptr = indices.astype(_INT32), indptr.astype(_INT32)
        return data, indices, indptr, outline(rows), outline(columns)

    def sound_copy(self, value: spmatrix) -> spmatrix:
        """SciPy's memory of whether the indices are in order is not relied on."""
        check_structure(value)
        parts = value.data[: value.nnz], value.indices[: value.nnz], value.indptr
        matrix = scipy_matrix(self.format)(parts, value.shape, self.dtype, copy=True)
        matrix.sum_duplicates()
        return matrix

    def join(self, parts: Arrays) -> spmatrix:
        data, indices, indptr, rows, columns = parts
        matrix = scipy_matrix(self.format)((data, indices, indptr), (rows.shape[1], columns.shape[1]))
        matrix.has_canonical_format = True
        return matrix

    def assemble(self, parts: Sequence[View]) -> Compressed:
        data, indices, indptr, rows, columns = parts
        return Compressed((rows.shape[1], columns.shape[1]), self.format == "csr", data, indices, indptr)

    def stored_values(self, value: Variable, model: Variable) -> Variable | None:
        return sparse.structure.stored_values(as_sparse_variable(value), as_sparse_variable(model))

    def with_values(self, model: Variable, values: Variable) -> Variable:
        return sparse.structure.with_data(as_sparse_variable(model), as_tensor_variable(values))

    def make_variable(self, name: str | None = None) -> SparseVariable:
        return SparseVariable(self, name=name)

    def make_constant(self, value: object, name: str | None = None) -> SparseConstant:
        return SparseConstant(self, value, name)

    if TYPE_CHECKING:

        def __call__(self, name: str | None = None) -> SparseVariable: ...

    def copy_value(self, value: spmatrix) -> spmatrix:
        return value.copy()

    def signature(self, value: spmatrix) -> Hashable:
        of_vector = TensorType(self.dtype, [False]).signature
        return value.shape, of_vector(value.data), of_vector(value.indices), of_vector(value.indptr)

    @staticmethod
    def values_eq(a: spmatrix, b: spmatrix) -> bool:
        return TensorType.values_eq(a.toarray(), b.toarray())

    @staticmethod
    def values_eq_approx(a: spmatrix, b: spmatrix, rtol: float | None = None, atol: float | None = None) -> bool:
        return TensorType.values_eq_approx(a.toarray(), b.toarray(), rtol, atol)


class SparseVariable(Sparse, Variable):
    """A symbolic sparse matrix."""


class SparseConstant(Sparse, Constant):
    """A fixed sparse matrix in a graph."""


class SparseTensorSharedVariable(Sparse, SharedVariable):
    """A sparse matrix that keeps its value between calls."""


def is_sparse(x: object) -> TypeGuard[Sparse]:
    """Whether `x` is a sparse variable."""
    return isinstance(x, Variable) and isinstance(x.type, SparseType)


def type_of(value: object) -> SparseType:
    """The type that holds a SciPy matrix."""
    if not is_sparse_value(value):
        raise TypeError(f"a sparse variable needs a SciPy sparse matrix, not this {type(value).__name__}")
    return SparseType("csc" if value.format == "csc" else "csr", value.dtype)


def constant(x: spmatrix, name: str | None = None) -> SparseConstant:
    """A constant that holds a copy of the SciPy matrix `x`. Formats other than "csc" become "csr"."""
    return type_of(x).make_constant(x.copy(), name)


def as_sparse_variable(x: SparseLike | Apply, name: str | None = None) -> Sparse:
    """`x` as a sparse variable on the host: itself, a download of it, or a constant."""
    if isinstance(x, Apply):
        x = x.default_output()
    if is_sparse(x):
        return x.type.to_host(x)
    if isinstance(x, Variable):
        raise TypeError(f"Expected a sparse matrix, but {x} has type {x.type}. Use csr_from_dense or csc_from_dense.")
    return constant(x, name)


def as_sparse_or_tensor_variable(x: OperandLike, name: str | None = None) -> Operand:
    """`x` as a sparse variable if it is sparse, else as a tensor."""
    if is_sparse(x) or is_sparse_value(x):
        return as_sparse_variable(x, name)
    return as_tensor_variable(x, name)


def matrix(format: str, name: str | None = None, dtype: DTypeLike = None) -> SparseVariable:
    """A new sparse variable, of dtype `config.floatX` unless one is given."""
    return SparseType(format, dtype)(name)


def csr_matrix(name: str | None = None, dtype: DTypeLike = None) -> SparseVariable:
    """A new variable that is compressed by row."""
    return matrix("csr", name, dtype)


def csc_matrix(name: str | None = None, dtype: DTypeLike = None) -> SparseVariable:
    """A new variable that is compressed by column."""
    return matrix("csc", name, dtype)


@shared_constructor
def sparse_constructor(
    value: spmatrix,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    format: str | None = None,
) -> SparseTensorSharedVariable:
    """A shared variable that holds a SciPy matrix, in `format` if one is given."""
    own = type_of(value)
    kind = SparseType(format or own.format, own.dtype)
    return SparseTensorSharedVariable(name, kind, value if borrow else value.copy(), strict, allow_downcast)
