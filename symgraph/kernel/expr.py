"""Typed scalar expressions: what a kernel computes at one point of its index space."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from symgraph.dim import Dim, Sym

ITEMSIZE = {
    name: np.dtype(name).itemsize
    for name in "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64".split()
}
COMPARISONS = ("lt", "le", "eq", "ne")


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
        if factor == 0 or factor == 1:
            return self if factor else Affine()
        return Affine(self.start * factor, tuple((axis, step * factor) for axis, step in self.terms))

    def at(self, axes: Mapping[int, Affine]) -> Affine:
        """This index, with each axis in `axes` replaced."""
        result = Affine(self.start)
        for axis, step in self.terms:
            result = result.plus(axes[axis].times(step) if axis in axes else Affine(0, ((axis, step),)))
        return result


def along(axis: int) -> Affine:
    return Affine(0, ((axis, 1),))


class Expr:
    """An operation on operands of one dtype; nothing is promoted. Python numbers and Dims adapt to the other side.

    Leaves are `const` (compiled in), `arg` (passed at launch, so that kernels can be shared) and `index` (an Affine).
    Integer `//` and `%` round down and give 0 for a zero divisor, as in NumPy. `==` is identity: use `eq`.
    """

    __slots__ = ("args", "attr", "dtype", "op")
    __array_ufunc__ = None

    def __init__(self, op: str, dtype: str, args: tuple[Any, ...] = (), attr: Any = None) -> None:
        self.op, self.dtype, self.args, self.attr = op, dtype, args, attr

    @property
    def is_float(self) -> bool:
        return self.dtype[0] == "f"

    def cast(self, dtype: str) -> Expr:
        return self if dtype == self.dtype else Expr("cast", dtype, (self,))

    def bitcast(self, dtype: str) -> Expr:
        return Expr("bitcast", dtype, (self,))

    def __add__(self, other: Any) -> Expr:
        if self.op == "index" and (affine := as_affine(other)) is not None:
            return index(self.attr.plus(affine))
        return call("or" if self.dtype == "bool" else "add", self, other)

    def __mul__(self, other: Any) -> Expr:
        if self.op == "index" and (affine := as_affine(other)) is not None:
            if not affine.terms:
                return index(self.attr.times(affine.start))
            if not self.attr.terms:
                return index(affine.times(self.attr.start))
        return call("and" if self.dtype == "bool" else "mul", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Expr:
        return self * -1 if self.op == "index" else call("neg", self)

    def __sub__(self, other: Any) -> Expr:
        return self + -other if self.op == "index" and as_affine(other) is not None else call("sub", self, other)

    def __rsub__(self, other: Any) -> Expr:
        return -self + other if self.op == "index" else call("sub", other, self)

    def __truediv__(self, other: Any) -> Expr:
        return call("div", self, other)

    def __rtruediv__(self, other: Any) -> Expr:
        return call("div", other, self)

    def __floordiv__(self, other: Any) -> Expr:
        return call("floordiv", self, other)

    def __mod__(self, other: Any) -> Expr:
        return call("mod", self, other)

    def __and__(self, other: Any) -> Expr:
        return call("and", self, other)

    def __or__(self, other: Any) -> Expr:
        return call("or", self, other)

    def __xor__(self, other: Any) -> Expr:
        return call("xor", self, other)

    def __invert__(self) -> Expr:
        return self ^ (True if self.dtype == "bool" else -1)

    def __lshift__(self, other: Any) -> Expr:
        return call("shl", self, other)

    def __rshift__(self, other: Any) -> Expr:
        return call("shr", self, other)

    def __abs__(self) -> Expr:
        return call("fabs", self) if self.is_float else where(self < 0, -self, self) if self.dtype[0] == "i" else self

    def __lt__(self, other: Any) -> Expr:
        return call("lt", self, other)

    def __le__(self, other: Any) -> Expr:
        return call("le", self, other)

    def __gt__(self, other: Any) -> Expr:
        return call("lt", other, self)

    def __ge__(self, other: Any) -> Expr:
        return call("le", other, self)

    def eq(self, other: Any) -> Expr:
        return call("eq", self, other)

    def ne(self, other: Any) -> Expr:
        return call("ne", self, other)

    def __bool__(self) -> bool:
        raise TypeError("A kernel expression has no value yet: use `where`, or the builder's `when`.")


def bits(value: Any, dtype: str) -> int:
    """The bit pattern of a number, which tells apart what `==` does not: NaNs, and the two zeros."""
    with np.errstate(over="ignore"):
        return int(np.asarray(value).astype(dtype).view(f"u{ITEMSIZE[dtype]}"))


def from_bits(pattern: int, dtype: str) -> Any:
    return np.array(pattern, f"u{ITEMSIZE[dtype]}").view(dtype).item()


def const(value: Any, dtype: str) -> Expr:
    return Expr("const", dtype, (), bits(value, dtype))


def argument(value: Any, dtype: str) -> Expr:
    return Expr("arg", dtype, (), bits(value, dtype))


def index(position: Affine | Dim) -> Expr:
    return Expr("index", "int64", (), position if isinstance(position, Affine) else Affine(position))


def as_affine(value: Any) -> Affine | None:
    if isinstance(value, Expr):
        return value.attr if value.op == "index" else None
    return Affine(value) if isinstance(value, int | Sym) else None


def lift(value: Any, dtype: str) -> Expr:
    """A number, Dim or expression as an expression of `dtype`."""
    if isinstance(value, Expr):
        if value.dtype != dtype:
            raise TypeError(f"A kernel mixes {value.dtype} with {dtype}: cast one of them.")
        return value
    return index(value).cast(dtype) if isinstance(value, Sym) else const(value, dtype)


def call(op: str, *args: Any) -> Expr:
    """A primitive, or a function of the C maths library such as `exp`."""
    dtype = next(arg.dtype for arg in args if isinstance(arg, Expr))
    return Expr(op, "bool" if op in COMPARISONS else dtype, tuple([lift(arg, dtype) for arg in args]))


def where(condition: Expr, a: Any, b: Any) -> Expr:
    dtype = a.dtype if isinstance(a, Expr) else b.dtype
    return Expr("select", dtype, (condition.cast("bool"), lift(a, dtype), lift(b, dtype)))


def fma(a: Any, b: Any, c: Any) -> Expr:
    """a * b + c, rounded once where the hardware can."""
    return call("fma", a, b, c)


def maximum(a: Expr, b: Any) -> Expr:
    """The larger operand; NaN if either is."""
    return where((a > b) | a.ne(a) if a.is_float else a > b, a, b)


def minimum(a: Expr, b: Any) -> Expr:
    return where((a < b) | a.ne(a) if a.is_float else a < b, a, b)


COMBINE: dict[str, Callable[[Expr, Expr], Expr]] = {
    "add": Expr.__add__,
    "mul": Expr.__mul__,
    "maximum": maximum,
    "minimum": minimum,
    "and": Expr.__and__,
    "or": Expr.__or__,
    "xor": Expr.__xor__,
}


def identity(combine: str, dtype: str) -> int:
    """The bits of the value that a reduction starts from."""
    if combine not in ("maximum", "minimum"):
        return bits({"mul": 1, "and": -1}.get(combine, 0), dtype)
    limits: Any = (-np.inf, np.inf) if dtype[0] == "f" else (0, 1)
    if "int" in dtype:
        limits = np.iinfo(dtype).min, np.iinfo(dtype).max
    return bits(limits[combine == "minimum"], dtype)


def postorder(roots: Iterable[Expr], known: Container[Expr] = ()) -> list[Expr]:
    """Every expression under `roots` that is not `known`, operands first."""
    order: list[Any] = []
    seen: set[Expr] = set()
    stack: list[tuple[Any, Any]] = [(None, iter(roots))]
    while stack:
        for expr in stack[-1][1]:
            if expr is not None and expr not in seen and expr not in known:
                seen.add(expr)
                if expr.args:
                    stack.append((expr, iter(expr.args)))
                    break
                order.append(expr)
        else:
            order.append(stack.pop()[0])
    return order[:-1]


def rebuild(order: Iterable[Expr], change: Callable[[Expr], Expr | None]) -> dict[Any, Any]:
    """Map each expression of a postorder to its copy, in which `change` has replaced what it wants to."""
    new: dict[Any, Any] = {None: None}
    for expr in order:
        args = tuple([new[arg] for arg in expr.args])
        copy = expr if args == expr.args else Expr(expr.op, expr.dtype, args, expr.attr)
        changed = change(copy)
        new[expr] = copy if changed is None else changed
    return new
