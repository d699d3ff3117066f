"""The dtype table: what the compiler knows about each kind of number. Promotion is `ops.type.upcast`.

Code asks a row, as in `dtype.is_float` or `dtype.blas`, and never tests the spelling of a name. A variable's `dtype` is
a plain string, as in Theano, and `variable.type.element` is its row. In kernels every `dtype` is a row.

A new dtype is a new row. With `llvm` and `c` left out its tensors are computed on the host, by each op's `perform`. If
NumPy does not itself define it, storage/archive.py also needs a way to write it, which .npy lacks.

With `llvm` and `c` it is in `IN_KERNELS`, all of which a device takes unless its `traits.dtypes` says otherwise.

The `HALVES` are only stored. Their arithmetic is done in float32 (graph/widening.py), so kernels hold them as 16 bits,
and can only move them and cast them (kernel/functions/halves.py).
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from enum import Enum
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

__all__ = ["DTYPES", "DType", "Kind", "as_dtype"]

T = TypeVar("T")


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
    - `llvm` is the type in LLVM IR, of one `part`. `c` is the one in C, with `{long}` for the dialect's 64-bit integer.
    - `blas` is the letter that starts the names of its BLAS and LAPACK routines, if there are any.
    - `libm` is what ends the names of its functions in the C maths library, if there are any.
    - `is_half` says that it is float16 or bfloat16.
    """

    kind: Kind
    size: int
    llvm: str | None
    c: str | None
    blas: str | None
    libm: str | None
    numpy: np.dtype[np.generic]
    is_half = False
    package = "numpy"  # the one that defines it
    _compute: str
    _accumulator: str

    @property
    def compute(self) -> DType:
        return DTYPES[self._compute]

    @property
    def accumulator(self) -> DType:
        return DTYPES[self._accumulator]

    @property
    def part(self) -> DType:
        """The dtype of a complex number's real and imaginary parts. Any other dtype is its own."""
        return find_dtype(Kind.FLOAT, self.size // 2) if self.is_complex else self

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

    def load(self) -> None:
        """Teach NumPy the name, if another package defines the dtype. That is put off until a program uses it."""

    def __reduce__(self) -> tuple[Callable[[str], DType], tuple[str]]:
        return as_dtype, (str(self),)


class _Foreign(DType):
    """A row whose package is imported on first use."""

    def load(self) -> None:
        if "numpy" not in vars(self):
            self.numpy = np.dtype(getattr(importlib.import_module(self.package), self))
            _BY_NUMPY[self.numpy] = self

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name != "numpy":
                raise AttributeError(f"A DType has no attribute {name!r}.")
            self.load()
            return self.numpy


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
    package: str | None = None,
    size: int | None = None,
) -> DType:
    """Enter a row under the name that NumPy itself gives the dtype. One from another `package` needs its `size`."""
    row = DTYPES[name] = DType(name) if package is None else _Foreign(name)
    row.kind = kind
    if package is None:
        row.numpy = np.dtype(name)
        assert row.numpy.name == name, f"NumPy calls it {row.numpy.name}"
    else:
        row.package = package
    row.size = size or row.numpy.itemsize
    row.is_half = kind is Kind.FLOAT and row.size == 2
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
FLOAT16 = _row("float16", Kind.FLOAT, accumulator="float32", compute="float32", llvm="i16", c="unsigned short")
BFLOAT16 = _row(
    "bfloat16", Kind.FLOAT, accumulator="float32", compute="float32", llvm="i16", c="unsigned short",
    package="ml_dtypes", size=2,
)  # fmt: skip
FLOAT32 = _row("float32", Kind.FLOAT, accumulator="float64", llvm="float", c="float", blas="s", libm="f")
FLOAT64 = _row("float64", Kind.FLOAT, accumulator="float64", llvm="double", c="double", blas="d", libm="")
COMPLEX64 = _row("complex64", Kind.COMPLEX, accumulator="complex128", llvm="float", blas="c")
COMPLEX128 = _row("complex128", Kind.COMPLEX, accumulator="complex128", llvm="double", blas="z")

IN_KERNELS = frozenset(row for row in DTYPES.values() if row.llvm is not None)
HALVES = frozenset(row for row in DTYPES.values() if row.is_half)

_BY_NUMPY = {row.numpy: row for row in DTYPES.values() if not isinstance(row, _Foreign)}


def find_row(dtype: np.dtype[np.generic]) -> DType | None:
    """The row of a NumPy dtype, if it has one."""
    return _BY_NUMPY.get(dtype) or DTYPES.get(dtype.name)  # the name ignores the byte order, but is slow to get


def as_dtype(dtype: str | type | np.dtype[np.generic]) -> DType:
    """The row for a name, or for whatever else NumPy takes as a dtype. TypeError if there is none."""
    if isinstance(dtype, str) and dtype in DTYPES:
        DTYPES[dtype].load()
        return DTYPES[dtype]
    given = np.dtype(dtype)
    row = find_row(given)
    if row is None:
        raise TypeError(f"Tensors cannot have dtype {given.name}; the choices are {', '.join(DTYPES)}.")
    return row


def holds_numbers(dtype: np.dtype[np.generic]) -> bool:
    """Whether an array of this dtype holds numbers. NumPy's own `kind` does not say so of another package's."""
    return dtype.kind in "biufc" or find_row(dtype) is not None


def is_continuous(dtype: np.dtype[np.generic]) -> bool:
    """Whether an array of this dtype holds floats or complex numbers."""
    row = find_row(dtype)
    return dtype.kind in "fc" if row is None else row.is_continuous


def real_bits(dtype: np.dtype[np.generic]) -> int:
    """The bits of each real number in a continuous dtype, up to 64. Tolerances go by this."""
    parts = 2 if dtype.kind == "c" else 1
    return min(8 * dtype.itemsize // parts, 64)


def find_dtype(kind: Kind, size: int) -> DType:
    """The first row of this kind and size, such as the unsigned integer that holds a float's bits."""
    return next(row for row in DTYPES.values() if row.kind is kind and row.size == size)


def finfo(dtype: str | np.dtype[np.generic]) -> np.finfo[np.floating]:
    """`numpy.finfo`, for bfloat16 too."""
    row = as_dtype(dtype)
    limits: np.finfo[np.floating] = importlib.import_module(row.package).finfo(row.numpy)
    return limits


def convert(value: object, dtype: str) -> np.ndarray:
    """`value` as an array of `dtype`, rounded once. ml_dtypes would round twice, on its way through float32."""
    array = np.asarray(value)
    target = as_dtype(dtype)
    source = _BY_NUMPY.get(array.dtype)
    if source is target:
        return array
    if not target.is_half:
        return array.astype(target.numpy, copy=False)
    with np.errstate(all="ignore"):
        if source is not None and source.is_integer:
            array = sticky_integer(array, source, np.where).astype(np.float32)
        elif source is not None and source.size <= 4:
            array = array.astype(np.float32, copy=False)
        elif target is BFLOAT16:
            array = _sticky_float32(array.astype(np.float64, copy=False))
        return np.asarray(array.astype(target.numpy))


def widened(value: object) -> np.ndarray:
    """`value` as an array on which NumPy's arithmetic can be trusted: halves become float32."""
    array = np.asarray(value)
    return array.astype(np.float32) if array.itemsize == 2 and is_continuous(array.dtype) else array


def _sticky_float32(x: np.ndarray) -> np.ndarray:
    """Rounded towards zero, with the last bit set if any were lost. A second rounding is then as good as a first."""
    nearest = x.astype(np.float32)
    towards_zero = nearest.view(np.uint32) - (np.abs(nearest) > np.abs(x))
    return np.asarray(towards_zero | (nearest != x)).view(np.float32)


def sticky_integer(x: T, dtype: DType, where: Callable[..., T]) -> T:
    """Integers that float32 holds exactly, and that round to the same halves. `x` is an array or an expression."""
    number: Any = x
    for bits in range(24, dtype.bits, 12):
        is_large = number >= 2**bits
        if dtype.is_signed:
            is_large = is_large | (number < -(2**bits))
        low = 2 ** (bits - 12) - 1
        with_sticky_bit = number | ((number & low) + low)
        x = number = where(is_large, (with_sticky_bit | low) ^ low, number)
    return x
