"""Sparse types, variables and constants."""

from __future__ import annotations

import sys
from collections.abc import Hashable
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from symgraph.dtype import FLOAT16
from symgraph.graph.basic import Apply, ArrayType, Constant, Variable
from symgraph.graph.shared import SharedVariable, shared_constructor
from symgraph.ops.methods import DTypeLike
from symgraph.ops.sparse.methods import Operand, OperandLike, Sparse, SparseLike
from symgraph.ops.type import TensorType, as_tensor_variable, dtype_name

if TYPE_CHECKING:
    from scipy.sparse import spmatrix

FORMATS = ("csr", "csc")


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


class SparseType(ArrayType):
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
        return scipy_matrix(self.format)(value, dtype=self.dtype)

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


def _type_of(value: object) -> SparseType:
    if not is_sparse_value(value):
        raise TypeError(f"a sparse variable needs a SciPy sparse matrix, not this {type(value).__name__}")
    return SparseType("csc" if value.format == "csc" else "csr", value.dtype)


def constant(x: spmatrix, name: str | None = None) -> SparseConstant:
    """A constant that holds a copy of the SciPy matrix `x`. Formats other than "csc" become "csr"."""
    return _type_of(x).make_constant(x.copy(), name)


def as_sparse_variable(x: SparseLike | Apply, name: str | None = None) -> Sparse:
    """`x` as a sparse variable: itself, or a constant."""
    if isinstance(x, Apply):
        x = x.default_output()
    if is_sparse(x):
        return x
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
    own = _type_of(value)
    kind = SparseType(format or own.format, own.dtype)
    return SparseTensorSharedVariable(name, kind, value if borrow else value.copy(), strict, allow_downcast)
