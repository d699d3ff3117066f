"""Typed scalar expressions: what a kernel computes at one point of its index space. opcodes.py says what they mean."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from symgraph.dim import Dim, Sym
from symgraph.dtype import BOOL, DTYPES, IN_KERNELS, INT64, DType, as_dtype, convert
from symgraph.errors import suggestion
from symgraph.kernel import opcodes
from symgraph.kernel.opcodes import Opcode

Constant: TypeAlias = "complex | np.generic | np.ndarray"  # a float, an int, a bool or an array of no axes will do
Scalar: TypeAlias = "Expr | Sym | Constant"  # what can be made an expression
Operands: TypeAlias = "tuple[Expr | None, ...]"  # only an offset or a mask is ever None

_KERNEL_DTYPES = {name: row for name, row in DTYPES.items() if row in IN_KERNELS}
_PAIRS = {row.part: row for row in opcodes.COMPLEX}


def kernel_dtype(dtype: str) -> DType:
    """The row of a dtype that kernels can compute in. TypeError for any other."""
    row = _KERNEL_DTYPES.get(dtype)
    if row is not None:
        return row
    if not isinstance(dtype, str):  # NumPy's dtypes and scalar types will do
        return kernel_dtype(as_dtype(dtype))
    hint = "" if dtype in DTYPES else suggestion(dtype, _KERNEL_DTYPES)
    raise TypeError(f"Kernels have no dtype {dtype!r}; they have {', '.join(_KERNEL_DTYPES)}.{hint}")


class Affine(NamedTuple):
    """start + the sum of step * axis. Axes from 0 up are a kernel's own; negative ones count enclosing loops."""

    start: Dim = 0
    terms: tuple[tuple[int, Dim], ...] = ()

    def plus(self, other: Affine) -> Affine:
        terms = self.terms or other.terms
        if self.terms and other.terms:
            steps = dict(self.terms)
            for axis, step in other.terms:
                steps[axis] = steps.get(axis, 0) + step
            terms = tuple((axis, steps[axis]) for axis in sorted(steps) if steps[axis] != 0)
        return Affine(self.start + other.start, terms)

    def times(self, factor: Dim) -> Affine:
        if factor == 1:
            return self
        if factor == 0:
            return Affine()
        return Affine(self.start * factor, tuple((axis, step * factor) for axis, step in self.terms))

    def at(self, axes: Mapping[int, Affine]) -> Affine:
        """This index, with each axis in `axes` replaced."""
        result = Affine(self.start)
        for axis, step in self.terms:
            term = axes[axis].times(step) if axis in axes else Affine(0, ((axis, step),))
            result = result.plus(term)
        return result


def along(axis: int) -> Affine:
    """The position along one axis of a new view, for `View.reindex`."""
    return Affine(0, ((axis, 1),))


class Expr:
    """A number that a kernel computes, which has Python's arithmetic, bitwise and ordering operators.

    Operands must have one `dtype`; nothing is promoted. Python numbers and sizes adapt to the other side.
    Integer `//` and `%` round down and give 0 for a zero divisor, as in NumPy. `==` is identity: use `eq`.
    """

    __slots__ = ("args", "dtype", "op")
    __array_ufunc__ = None

    def __init__(self, op: Opcode, dtype: DType, args: Operands = ()) -> None:
        self.op = op
        self.dtype = dtype
        self.args = args

    def _with_args(self, args: Operands) -> Expr:
        return Expr(self.op, self.dtype, args)

    @property
    def is_float(self) -> bool:
        """Whether its dtype is a floating-point one."""
        return self.dtype.is_float

    @property
    def real(self) -> Expr:
        """The real part."""
        return self._part(opcodes.REAL, 0) if self.dtype.is_complex else self

    @property
    def imag(self) -> Expr:
        """The imaginary part."""
        return self._part(opcodes.IMAG, 1) if self.dtype.is_complex else const(0, self.dtype)

    def _part(self, op: Opcode, position: int) -> Expr:
        known = self.args[position] if self.op is opcodes.PAIR else None
        return Expr(op, self.dtype.part, (self,)) if known is None else known

    def cast(self, dtype: str) -> Expr:
        """The value converted to `dtype`. Floats are rounded towards zero to make integers."""
        if dtype == self.dtype:
            return self
        target = kernel_dtype(dtype)
        if target.is_half and self.op is opcodes.CAST and self.dtype is target.compute:
            [source] = self.args
            if source is not None and source.dtype is target:  # it was only widened
                return source
        return Expr(opcodes.CAST, target, (self,))

    def bitcast(self, dtype: str) -> Expr:
        """The same bits, read as another dtype of the same size."""
        target = kernel_dtype(dtype)
        if not can_bitcast(self.dtype, target):
            raise TypeError(
                f"Cannot bitcast {self.dtype} to {target}: both must be numbers of one size. To convert, use `cast`."
            )
        return Expr(opcodes.BITCAST, target, (self,))

    def __add__(self, other: Scalar) -> Expr:
        return _apply(opcodes.OR if self.dtype is BOOL else opcodes.ADD, self.dtype, self, other)

    def __radd__(self, other: Scalar) -> Expr:
        return self + other

    def __mul__(self, other: Scalar) -> Expr:
        return _apply(opcodes.AND if self.dtype is BOOL else opcodes.MUL, self.dtype, self, other)

    def __rmul__(self, other: Scalar) -> Expr:
        return self * other

    def __neg__(self) -> Expr:
        return _apply(opcodes.NEG, self.dtype, self)

    def __sub__(self, other: Scalar) -> Expr:
        return _apply(opcodes.SUB, self.dtype, self, other)

    def __rsub__(self, other: Scalar) -> Expr:
        return _apply(opcodes.SUB, self.dtype, other, self)

    def __truediv__(self, other: Scalar) -> Expr:
        return _apply(opcodes.DIV, self.dtype, self, other)

    def __rtruediv__(self, other: Scalar) -> Expr:
        return _apply(opcodes.DIV, self.dtype, other, self)

    def __floordiv__(self, other: Scalar) -> Expr:
        return _apply(opcodes.FLOORDIV, self.dtype, self, other)

    def __mod__(self, other: Scalar) -> Expr:
        return _apply(opcodes.MOD, self.dtype, self, other)

    def __and__(self, other: Scalar) -> Expr:
        return _apply(opcodes.AND, self.dtype, self, other)

    def __or__(self, other: Scalar) -> Expr:
        return _apply(opcodes.OR, self.dtype, self, other)

    def __xor__(self, other: Scalar) -> Expr:
        return _apply(opcodes.XOR, self.dtype, self, other)

    def __invert__(self) -> Expr:
        return self ^ (True if self.dtype is BOOL else -1)

    def __lshift__(self, other: Scalar) -> Expr:
        return _apply(opcodes.SHL, self.dtype, self, other)

    def __rshift__(self, other: Scalar) -> Expr:
        return _apply(opcodes.SHR, self.dtype, self, other)

    def __abs__(self) -> Expr:
        if self.dtype.is_float:
            return _apply(opcodes.FABS, self.dtype, self)
        if self.dtype.is_complex:
            return call("hypot", self.real, self.imag)
        return where(self < 0, -self, self) if self.dtype.is_signed else self

    def __lt__(self, other: Scalar) -> Expr:
        return _apply(opcodes.LT, self.dtype, self, other)

    def __le__(self, other: Scalar) -> Expr:
        return _apply(opcodes.LE, self.dtype, self, other)

    def __gt__(self, other: Scalar) -> Expr:
        return _apply(opcodes.LT, self.dtype, other, self)

    def __ge__(self, other: Scalar) -> Expr:
        return _apply(opcodes.LE, self.dtype, other, self)

    def eq(self, other: Scalar) -> Expr:
        """Whether the two are equal."""
        return _apply(opcodes.EQ, self.dtype, self, other)

    def ne(self, other: Scalar) -> Expr:
        """Whether the two differ. A NaN differs from itself."""
        return _apply(opcodes.NE, self.dtype, self, other)

    def __bool__(self) -> bool:
        raise TypeError("A kernel expression has no value yet: use `where`, or the builder's `when`.")


class Numeral(Expr):
    """A `const` or an `arg`."""

    __slots__ = ("bits",)

    def __init__(self, op: Opcode, dtype: DType, bits: int) -> None:
        self.op = op
        self.dtype = dtype
        self.args = ()
        self.bits = bits


class Index(Expr):
    """An `index`. Arithmetic that keeps it affine gives another, which a view turns into strides."""

    __slots__ = ("affine",)

    def __init__(self, affine: Affine) -> None:
        self.op = opcodes.INDEX
        self.dtype = INT64
        self.args = ()
        self.affine = affine

    def __add__(self, other: Scalar) -> Expr:
        term = as_affine(other)
        return super().__add__(other) if term is None else Index(self.affine.plus(term))

    def __mul__(self, other: Scalar) -> Expr:
        factor = as_affine(other)
        if factor is not None and not factor.terms:
            return Index(self.affine.times(factor.start))
        if factor is not None and not self.affine.terms:
            return Index(factor.times(self.affine.start))
        return super().__mul__(other)

    def __neg__(self) -> Expr:
        return self * -1

    def __sub__(self, other: Scalar) -> Expr:
        term = as_affine(other)
        return super().__sub__(other) if term is None else Index(self.affine.plus(term.times(-1)))

    def __rsub__(self, other: Scalar) -> Expr:
        # Python asks a subclass first, so `other` may be any expression.
        return super().__rsub__(other) if isinstance(other, Expr) else -self + other


# Numbers


def bits(value: Constant, dtype: str) -> int:
    """The bit pattern of a number, which tells apart what `==` does not: NaNs, and the two zeros."""
    row = kernel_dtype(dtype)
    with np.errstate(over="ignore"):
        return int.from_bytes(convert(value, row).tobytes(), "little")


def from_bits(pattern: int, dtype: str) -> float:
    """The Python number with this bit pattern; an int or a bool if the dtype is one."""
    row = kernel_dtype(dtype)
    number: float = np.frombuffer(pattern.to_bytes(row.size, "little"), row.numpy).item()
    return number


def can_bitcast(source: DType, target: DType) -> bool:
    if source.is_complex or target.is_complex:
        return False
    return source.size == target.size and (source is BOOL) == (target is BOOL)


def const(value: Constant, dtype: str) -> Expr:
    """A number that is compiled into the kernel."""
    return _numeral(opcodes.CONST, value, kernel_dtype(dtype))


def argument(value: Constant, dtype: str) -> Expr:
    """A number that is passed at launch, so that kernels which differ only in it are compiled once."""
    return _numeral(opcodes.ARG, value, kernel_dtype(dtype))


def _numeral(op: Opcode, value: Constant, dtype: DType) -> Expr:
    if dtype.is_complex:
        number = np.asarray(value)
        return pair(_numeral(op, number.real, dtype.part), _numeral(op, number.imag, dtype.part))
    return Numeral(op, dtype, bits(value, dtype))


def index(position: Affine | Dim) -> Expr:
    """A size, or the counter of `Lowering.loop`, as an int64 expression."""
    if isinstance(position, Affine):
        return Index(position)
    if not isinstance(position, (int, Sym)):
        raise TypeError(f"`index` takes an int, a size or a loop's counter, not {describe(position)}.")
    return Index(Affine(position))


def as_affine(value: object) -> Affine | None:
    if isinstance(value, Index):
        return value.affine
    return Affine(value) if isinstance(value, (int, Sym)) else None


def lift(value: Scalar, dtype: str) -> Expr:
    """A number, size or expression as an expression of `dtype`. An expression must have that dtype already."""
    if isinstance(value, Expr):
        if value.dtype != dtype:
            raise TypeError(f"A kernel mixes {value.dtype} with {dtype}: cast one of them.")
        return value
    if isinstance(value, Sym):
        return index(value).cast(dtype)
    return const(value, dtype)


# What kernel writers may get wrong


def describe(value: object) -> str:
    return f"an expression of dtype {value.dtype}" if isinstance(value, Expr) else repr(value)


def expression(value: object, what: str) -> Expr:
    """`value`, which must be an expression. `what` names it in the error."""
    if not isinstance(value, Expr):
        raise TypeError(f"{what} must be an expression, not {value!r}. For a number, use `const(value, dtype)`.")
    return value


def boolean(value: object, what: str) -> Expr:
    """`value`, which must be an expression of dtype bool."""
    if not isinstance(value, Expr) or value.dtype is not BOOL:
        raise TypeError(f"{what} must be an expression of dtype bool, such as `x.ne(0)`, not {describe(value)}.")
    return value


def _kinds(dtypes: Iterable[DType]) -> str:
    names = {"integer" if dtype.is_integer else dtype.kind.value for dtype in dtypes if not dtype.is_complex}
    return " or ".join(f"{name}s" for name in sorted(names))


def _common_dtype(name: str, args: Sequence[Scalar]) -> DType:
    for arg in args:
        if isinstance(arg, Expr):
            return arg.dtype
    given = " and ".join(map(repr, args))
    raise TypeError(f"`{name}` cannot tell a dtype from {given}: make one an expression, with `const(value, dtype)`.")


# Operations


def _apply(op: Opcode, dtype: DType, *args: Scalar) -> Expr:
    if dtype not in op.dtypes:
        if dtype.is_half:
            raise TypeError(f"`{op}` cannot compute in {dtype}, which kernels only store: cast it to {dtype.compute}.")
        raise TypeError(f"`{op}` takes {_kinds(op.dtypes)}, not {dtype}: {op.advice}.")
    return Expr(op, BOOL if op.compares else dtype, tuple([lift(arg, dtype) for arg in args]))


def call(op: str, *args: Scalar) -> Expr:
    """A maths function by its name in C, such as "exp" or "hypot". `opcodes.FUNCTIONS` lists them all."""
    row = opcodes.FUNCTIONS.get(op)
    if row is None:
        raise ValueError(f"Kernels have no function {op!r}.{suggestion(str(op), opcodes.FUNCTIONS)}")
    if len(args) != len(row.operands):
        count = len(row.operands)
        raise TypeError(f"`{op}` takes {count} {'operand' if count == 1 else 'operands'}, not {len(args)}.")
    return _apply(row, _common_dtype(op, args), *args)


def where(condition: Expr, a: Scalar, b: Scalar) -> Expr:
    """`a` where `condition` is not 0, else `b`. Both are computed."""
    holds = expression(condition, "The condition of `where`").cast(BOOL)
    dtype = _common_dtype("where", (a, b))
    return Expr(opcodes.SELECT, dtype, (holds, lift(a, dtype), lift(b, dtype)))


def pair(real: Scalar, imag: Scalar) -> Expr:
    """The complex number with these parts, which are floats of one dtype."""
    part = _common_dtype("pair", (real, imag))
    if part not in _PAIRS:
        raise TypeError(f"`pair` takes float32 or float64, not {part}: cast the operands.")
    return Expr(opcodes.PAIR, _PAIRS[part], (lift(real, part), lift(imag, part)))


def fma(a: Scalar, b: Scalar, c: Scalar) -> Expr:
    """a * b + c, rounded once where the hardware can."""
    return _apply(opcodes.FMA, _common_dtype("fma", (a, b, c)), a, b, c)


def maximum(a: Expr, b: Scalar) -> Expr:
    """The larger operand; NaN if either is."""
    return _preferring(expression(a, "The first operand of `maximum`") > b, a, b)


def minimum(a: Expr, b: Scalar) -> Expr:
    """The smaller operand; NaN if either is."""
    return _preferring(expression(a, "The first operand of `minimum`") < b, a, b)


def _preferring(first_wins: Expr, a: Expr, b: Scalar) -> Expr:
    winner = where(first_wins, a, b)  # which alone is one instruction of a CPU
    return where(a.ne(a), a, winner) if a.dtype.is_continuous else winner


# Reductions

COMBINE: dict[str, Callable[[Expr, Expr], Expr]] = {
    "add": operator.add,
    "mul": operator.mul,
    "maximum": maximum,
    "minimum": minimum,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}


def check_combine(combine: str, dtype: DType) -> None:
    """Raise unless values of `dtype` can be reduced by `combine`."""
    if combine not in COMBINE:
        hint = suggestion(str(combine), COMBINE, cutoff=0.5)
        raise ValueError(f"Cannot combine by {combine!r}; the choices are {', '.join(COMBINE)}.{hint}")
    if dtype.is_half:
        raise TypeError(f"Cannot combine in {dtype}, which kernels only store: cast it to {dtype.compute}.")
    op = opcodes.FUNCTIONS.get(combine)
    if op is not None and dtype not in op.dtypes:
        raise TypeError(f"Combining by {combine!r} takes {_kinds(op.dtypes)}, not {dtype}: {op.advice}.")


def identity(combine: str, dtype: str) -> int:
    """The bits of the value that a reduction starts from."""
    lowest, highest = _limits(kernel_dtype(dtype))
    starts = {"add": 0, "mul": 1, "maximum": lowest, "minimum": highest, "and": -1, "or": 0, "xor": 0}
    return bits(starts[combine], dtype)


def _limits(dtype: DType) -> tuple[complex, complex]:
    if dtype.is_complex:
        return complex(-math.inf, -math.inf), complex(math.inf, math.inf)
    if dtype.is_float:
        return -math.inf, math.inf
    if dtype.is_signed:
        return -(2 ** (dtype.bits - 1)), 2 ** (dtype.bits - 1) - 1
    return 0, 2**dtype.bits - 1


# Walks


def postorder(roots: Iterable[Expr], known: Container[Expr] = ()) -> list[Expr]:
    """Every expression under `roots` that is not `known`, operands first."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    parents: list[Expr] = []
    pending: list[Iterator[Expr | None]] = [iter(roots)]  # the roots, then the operands of each parent
    while pending:
        for expr in pending[-1]:
            if expr is not None and expr not in seen and expr not in known:
                seen.add(expr)
                if expr.args:
                    parents.append(expr)
                    pending.append(iter(expr.args))
                    break
                order.append(expr)
        else:
            pending.pop()
            if parents:
                order.append(parents.pop())
    return order


def rebuild(order: Iterable[Expr], change: Callable[[Expr], Expr | None]) -> dict[Expr, Expr]:
    """Map each expression of a postorder to its copy, in which `change` has replaced what it wants to."""
    new: dict[Expr, Expr] = {}
    for expr in order:
        args = tuple([None if arg is None else new[arg] for arg in expr.args])
        copy = expr if args == expr.args else expr._with_args(args)
        changed = change(copy)
        new[expr] = copy if changed is None else changed
    return new
