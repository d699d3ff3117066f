"""Sparse types, variables and constants."""

from __future__ import annotations

import sys
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from symgraph.graph.basic import Apply, ArrayType, Constant, Variable
from symgraph.graph.shared import SharedVariable, shared_constructor
from symgraph.ops.type import TensorType, as_tensor_variable, dtype_name

FORMATS = ("csr", "csc")


def scipy_matrix(format: str) -> Any:
    """SciPy's class for a format."""
    import scipy.sparse

    return getattr(scipy.sparse, f"{format}_matrix")


def is_sparse_value(value: Any) -> bool:
    loaded = sys.modules.get("scipy.sparse")  # if it is not, nobody can have made one
    return loaded is not None and loaded.issparse(value)


def check_format(format: Any) -> str:
    if format not in FORMATS:
        raise ValueError(f'A sparse format must be "csr" or "csc", not {format!r}.')
    return format


class SparseType(ArrayType):
    """Matrices of one dtype, compressed by row ("csr") or by column ("csc"). Indices are kept sorted and distinct."""

    ndim = 2
    broadcastable = (False, False)
    shape = (None, None)

    def __init__(self, format: str, dtype: Any) -> None:
        self.format, self.dtype = check_format(format), dtype_name(dtype)
        if self.dtype == "float16":
            raise TypeError("SciPy has no sparse matrices of float16.")

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and (self.format, self.dtype) == (other.format, other.dtype)

    def __hash__(self) -> int:
        return hash((self.format, self.dtype))

    def __repr__(self) -> str:
        return f"Sparse[{self.dtype}, {self.format}]"

    def filter(self, value: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        kind = scipy_matrix(self.format)
        if type(value) is not kind or value.dtype != self.dtype:
            if strict and not (is_sparse_value(value) and (value.format, value.dtype) == (self.format, self.dtype)):
                raise TypeError(f"{self} is strict, so cannot take this {type(value).__name__}.")
            if not is_sparse_value(value):
                value = TensorType(self.dtype, self.broadcastable).filter(value, False, allow_downcast)
            elif value.ndim != 2:
                raise TypeError(f"{self} has 2 dimensions, but the value has shape {value.shape}.")
            elif not (allow_downcast or np.can_cast(value.dtype, self.dtype)):
                raise TypeError(f"{self} cannot hold a matrix of {value.dtype} without losing precision.")
            value = kind(value, dtype=self.dtype)
        if not value.has_canonical_format:
            value = value.copy()
            value.sum_duplicates()
        return value

    def make_variable(self, name: str | None = None) -> Any:
        return SparseVariable(self, name=name)

    def make_constant(self, value: Any, name: str | None = None) -> Any:
        return SparseConstant(self, value, name)

    def copy_value(self, value: Any) -> Any:
        return value.copy()

    def signature(self, value: Any) -> Hashable:
        data = TensorType(self.dtype, [False]).signature
        return value.shape, data(value.data), data(value.indices), data(value.indptr)

    @staticmethod
    def values_eq(a: Any, b: Any) -> bool:
        return TensorType.values_eq(a.toarray(), b.toarray())

    @staticmethod
    def values_eq_approx(a: Any, b: Any, rtol: float | None = None, atol: float | None = None) -> bool:
        return TensorType.values_eq_approx(a.toarray(), b.toarray(), rtol, atol)


class SparseOperators:
    """What every sparse variable can do. Its operators and methods are attached in methods.py."""

    __array_ufunc__ = None
    type: Any
    ndim = 2
    broadcastable = SparseType.broadcastable
    dtype = property(lambda self: self.type.dtype)
    format = property(lambda self: self.type.format)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class SparseVariable(SparseOperators, Variable):
    """A symbolic sparse matrix."""


class SparseConstant(SparseOperators, Constant):
    """A fixed sparse matrix in a graph."""


class SparseTensorSharedVariable(SparseOperators, SharedVariable):
    """A sparse matrix that keeps its value between calls."""


def is_sparse(x: Any) -> bool:
    """Whether `x` is a sparse variable."""
    return isinstance(getattr(x, "type", None), SparseType)


def _type_of(value: Any) -> SparseType:
    if not is_sparse_value(value):
        raise TypeError(f"a sparse variable needs a SciPy sparse matrix, not this {type(value).__name__}")
    return SparseType("csc" if value.format == "csc" else "csr", value.dtype)


def constant(x: Any, name: str | None = None) -> Any:
    """A constant that holds a copy of the SciPy matrix `x`. Formats other than "csc" become "csr"."""
    return _type_of(x).make_constant(x.copy(), name)


def as_sparse_variable(x: Any, name: str | None = None) -> Any:
    """`x` as a sparse variable: itself, or a constant."""
    x = x.default_output() if isinstance(x, Apply) else x
    if isinstance(x, Variable) and not is_sparse(x):
        raise TypeError(f"Expected a sparse matrix, but {x} has type {x.type}. Use csr_from_dense or csc_from_dense.")
    return x if is_sparse(x) else constant(x, name)


def as_sparse_or_tensor_variable(x: Any, name: str | None = None) -> Any:
    """`x` as a sparse variable if it is sparse, else as a tensor."""
    return as_sparse_variable(x, name) if is_sparse(x) or is_sparse_value(x) else as_tensor_variable(x, name)


def matrix(format: str, name: str | None = None, dtype: Any = None) -> Any:
    """A new sparse variable, of dtype `config.floatX` unless one is given."""
    return SparseType(format, dtype)(name)


def csr_matrix(name: str | None = None, dtype: Any = None) -> Any:
    """A new variable that is compressed by row."""
    return matrix("csr", name, dtype)


def csc_matrix(name: str | None = None, dtype: Any = None) -> Any:
    """A new variable that is compressed by column."""
    return matrix("csc", name, dtype)


@shared_constructor
def sparse_constructor(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    format: str | None = None,
) -> SparseTensorSharedVariable:
    own = _type_of(value)
    kind = SparseType(format or own.format, own.dtype)
    return SparseTensorSharedVariable(name, kind, value if borrow else value.copy(), strict, allow_downcast)
