"""The dtype table: what the compiler knows about each kind of number. Promotion is NumPy's (`ops.type.upcast`).

Code asks a row, as in `dtype.is_float` or `dtype.blas`, and never tests the spelling of a name. A variable's `dtype` is
a plain string, as in Theano, and `variable.type.element` is its row. In kernels every `dtype` is a row.

A new dtype is a new row. With `llvm` and `c` left out its tensors are computed on the host, by each op's `perform`. If
NumPy does not itself define it, storage/archive.py also needs a way to write it, which .npy lacks.

With `llvm` and `c` it is in `IN_KERNELS`, all of which a device takes unless its `traits.dtypes` says otherwise.
Kernels compute in their operands' dtype, and know two floats: float32 and float64. So another float must be widened to
`compute` as it is loaded and narrowed as it is stored, or else be given:

- its tables in kernel/functions/, and `libm` here;
- its constants, casts and intrinsics in device/cpu/printer.py and device/gpu/printer.py;
- its typedef and its macros for bits in device/gpu/dialects.py.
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
    - `compute` is the narrowest dtype fit for its arithmetic. `sum` and `prod` work in `accumulator`.
    - `llvm` is the type in LLVM IR. `c` is the one in C, where `{long}` stands for the dialect's 64-bit integer.
    - `blas` is the letter that starts the names of its BLAS and LAPACK routines, if there are any.
    - `libm` is what ends the names of its functions in the C maths library, if there are any.
    """

    kind: Kind
    size: int
    llvm: str | None
    c: str | None
    blas: str | None
    libm: str | None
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

    def maths_name(self, function: str) -> str:
        """The C maths library's name for a function of this dtype, such as "sinf"."""
        if self.libm is None:
            raise TypeError(f"The C maths library has no {function} for {self}.")
        return function + self.libm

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
    libm: str | None = None,
) -> DType:
    """Enter a row under the name that NumPy itself gives the dtype."""
    assert np.dtype(name).name == name, f"NumPy calls it {np.dtype(name).name}"
    row = DTYPES[name] = DType(name)
    row.kind = kind
    row.numpy = np.dtype(name)
    row.size = row.numpy.itemsize
    row._compute = compute or name
    row._accumulator = accumulator
    row.llvm = llvm
    row.c = c
    row.blas = blas
    row.libm = libm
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
FLOAT32 = _row("float32", Kind.FLOAT, accumulator="float64", llvm="float", c="float", blas="s", libm="f")
FLOAT64 = _row("float64", Kind.FLOAT, accumulator="float64", llvm="double", c="double", blas="d", libm="")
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


def holds_numbers(dtype: np.dtype[np.generic]) -> bool:
    """Whether an array of this dtype holds numbers. NumPy's own `kind` does not say so of another package's."""
    return dtype.kind in "biufc" or dtype in _BY_NUMPY


def is_continuous(dtype: np.dtype[np.generic]) -> bool:
    """Whether an array of this dtype holds floats or complex numbers."""
    return dtype.kind in "fc" or (dtype in _BY_NUMPY and _BY_NUMPY[dtype].is_continuous)


def real_bits(dtype: np.dtype[np.generic]) -> int:
    """The bits of each real number in a continuous dtype, up to 64. Tolerances go by this."""
    parts = 2 if dtype.kind == "c" else 1
    return min(8 * dtype.itemsize // parts, 64)


def find_dtype(kind: Kind, size: int) -> DType:
    """The first row of this kind and size, such as the unsigned integer that holds a float's bits."""
    return next(row for row in DTYPES.values() if row.kind is kind and row.size == size)
