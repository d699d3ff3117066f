"""The dtype table: all that the compiler knows about each kind of number.

Code asks a row, as in `dtype.is_float` or `dtype.blas`, and never tests the spelling of a name. A variable's `dtype` is
a plain string, as in Theano, and `variable.type.element` is its row. In kernels every `dtype` is a row.

A new dtype is a new row. With `llvm` and `c` left out its tensors are computed on the host, by each op's `perform`.
With them it is in `IN_KERNELS`, from which each device takes its own set, and both printers must be able to print it.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum

import numpy as np

__all__ = ["DTYPES", "DType", "Kind", "as_dtype"]


class Kind(Enum):
    """What sort of number a dtype holds."""

    BOOL = "bool"
    SIGNED = "signed"
    UNSIGNED = "unsigned"
    FLOAT = "float"
    COMPLEX = "complex"


DTYPES: dict[str, DType] = {}


class DType(str):
    """A row of the table. It is also its own name, so it equals that string, and NumPy takes it.

    - `size` is in bytes.
    - `compute` is the dtype that arithmetic is done in, and `accumulator` the one that `sum` and `prod` work in.
    - `llvm` is the type in LLVM IR. `c` is the one in C, where `{long}` stands for the dialect's 64-bit integer.
    - `blas` is the letter that starts the names of its BLAS and LAPACK routines, if there are any.
    """

    kind: Kind
    size: int
    llvm: str | None
    c: str | None
    blas: str | None
    numpy: np.dtype[np.generic]
    _compute: str
    _accumulator: str

    @property
    def compute(self) -> DType:
        return DTYPES[self._compute]

    @property
    def accumulator(self) -> DType:
        return DTYPES[self._accumulator]

    @property
    def bits(self) -> int:
        return 8 * self.size

    @property
    def is_bool(self) -> bool:
        return self.kind is Kind.BOOL

    @property
    def is_signed(self) -> bool:
        """Whether it is a signed integer."""
        return self.kind is Kind.SIGNED

    @property
    def is_unsigned(self) -> bool:
        return self.kind is Kind.UNSIGNED

    @property
    def is_integer(self) -> bool:
        return self.kind is Kind.SIGNED or self.kind is Kind.UNSIGNED

    @property
    def is_float(self) -> bool:
        """Whether it is a real floating-point number."""
        return self.kind is Kind.FLOAT

    @property
    def is_complex(self) -> bool:
        return self.kind is Kind.COMPLEX

    @property
    def is_continuous(self) -> bool:
        return self.kind is Kind.FLOAT or self.kind is Kind.COMPLEX

    @property
    def is_discrete(self) -> bool:
        """Whether it is an integer or a bool."""
        return not self.is_continuous

    def __reduce__(self) -> tuple[Callable[[str], DType], tuple[str]]:
        return as_dtype, (str(self),)


def _row(
    name: str,
    kind: Kind,
    *,
    accumulator: str,
    compute: str | None = None,
    llvm: str | None = None,
    c: str | None = None,
    blas: str | None = None,
) -> DType:
    row = DTYPES[name] = DType(name)
    row.kind = kind
    row.numpy = np.dtype(name)
    row.size = row.numpy.itemsize
    row._compute = compute or name
    row._accumulator = accumulator
    row.llvm = llvm
    row.c = c
    row.blas = blas
    return row


BOOL = _row("bool", Kind.BOOL, accumulator="int64", llvm="i1", c="bool")
INT8 = _row("int8", Kind.SIGNED, accumulator="int64", llvm="i8", c="signed char")
INT16 = _row("int16", Kind.SIGNED, accumulator="int64", llvm="i16", c="signed short")
INT32 = _row("int32", Kind.SIGNED, accumulator="int64", llvm="i32", c="signed int")
INT64 = _row("int64", Kind.SIGNED, accumulator="int64", llvm="i64", c="signed {long}")
UINT8 = _row("uint8", Kind.UNSIGNED, accumulator="uint64", llvm="i8", c="unsigned char")
UINT16 = _row("uint16", Kind.UNSIGNED, accumulator="uint64", llvm="i16", c="unsigned short")
UINT32 = _row("uint32", Kind.UNSIGNED, accumulator="uint64", llvm="i32", c="unsigned int")
UINT64 = _row("uint64", Kind.UNSIGNED, accumulator="uint64", llvm="i64", c="unsigned {long}")
FLOAT16 = _row("float16", Kind.FLOAT, accumulator="float32", compute="float32")
FLOAT32 = _row("float32", Kind.FLOAT, accumulator="float64", llvm="float", c="float", blas="s")
FLOAT64 = _row("float64", Kind.FLOAT, accumulator="float64", llvm="double", c="double", blas="d")
COMPLEX64 = _row("complex64", Kind.COMPLEX, accumulator="complex128", blas="c")
COMPLEX128 = _row("complex128", Kind.COMPLEX, accumulator="complex128", blas="z")

IN_KERNELS = frozenset(row for row in DTYPES.values() if row.llvm is not None)

_BY_NUMPY = {row.numpy: row for row in DTYPES.values()}


def as_dtype(dtype: str | type | np.dtype[np.generic]) -> DType:
    """The row for a name, or for whatever else NumPy takes as a dtype. TypeError if there is none."""
    if isinstance(dtype, str) and dtype in DTYPES:
        return DTYPES[dtype]
    given = np.dtype(dtype)
    row = _BY_NUMPY.get(given) or DTYPES.get(given.name)  # the name ignores the byte order, but is slow to get
    if row is None:
        raise TypeError(f"Tensors cannot have dtype {given.name}; the choices are {', '.join(DTYPES)}.")
    return row


def find_dtype(kind: Kind, size: int) -> DType:
    """The first row of this kind and size, such as the unsigned integer that holds a float's bits."""
    return next(row for row in DTYPES.values() if row.kind is kind and row.size == size)
