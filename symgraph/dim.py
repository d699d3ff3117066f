"""Sizes that are unknown until a call: small interned integer expressions.

A `Dim` is a plain int or a `Sym`. Equal expressions are one object, so `==` means "provably equal".
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple, TypeAlias, overload

from symgraph.errors import Blamed, node_error

__all__ = [
    "Dim", "Dims", "Require", "Shapes", "at_most", "ceil_div", "equal", "less", "maximum", "minimum", "product",
    "select",
]  # fmt: skip


_LONGEST_AXIS = 2**60  # binding refuses any array that is larger
_UNBOUNDED = 2**64  # as a bound on a magnitude: no dtype is known to hold it


class Sym:
    """An operation on Dims. It is `dynamic` if it depends on an input's value and not just on its layout."""

    __slots__ = ("__weakref__", "args", "bound", "depth", "dynamic", "natural", "op")

    def __init__(self, op: Operation, args: Dims, natural: bool = False, dynamic: bool = False) -> None:
        inner = [arg for arg in args if isinstance(arg, Sym)]
        self.op = op
        self.args = args
        self.natural = natural  # known not to be negative
        self.bound: int = _bound(op, args, natural)  # on its magnitude
        self.dynamic: bool = dynamic or any(arg.dynamic for arg in inner)
        self.depth: int = 1 + max((arg.depth for arg in inner), default=0)

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Sym):
            return NotImplemented
        if self.op == "+" and isinstance(other, int) and isinstance(self.args[1], int):
            return self.args[0] + (self.args[1] + other)
        return self if other == 0 else _make("+", self, other, natural=self.natural and is_natural(other))

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Sym):
            return NotImplemented
        if other == 0 or other == 1:
            return self if other else 0
        return _make("*", self, other, natural=self.natural and is_natural(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return 0 if other is self else self + -other

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return self if other == 1 else _make("//", self, other, natural=self.natural and is_natural(other))

    def __rfloordiv__(self, other: int) -> Dim:
        return _make("//", other, self, natural=self.natural and other >= 0)

    def __mod__(self, other: Dim) -> Dim:
        return _make("%", self, other, natural=is_natural(other))

    def __rmod__(self, other: int) -> Dim:
        return _make("%", other, self, natural=self.natural)

    def __repr__(self) -> str:
        if not self.args:
            return str(self.op)
        parts = [repr(arg) if self.depth < 6 else "..." for arg in self.args]
        return f"f({', '.join(parts)})" if callable(self.op) else _SOURCE[self.op].format(*parts)


Dim: TypeAlias = int | Sym
Dims: TypeAlias = tuple[Dim, ...]
Shapes: TypeAlias = Sequence[Sequence[Dim]]  # what a shape rule gives: the sizes of each output
Operation: TypeAlias = str | Callable[..., object]  # a key of _SOURCE, a function, or the source that reads a symbol

# Every operation is total, so that all sizes can be worked out before any of them is checked.
_SOURCE = {
    "+": "({} + {})",
    "*": "({} * {})",
    "//": "({0} // {1} if {1} else 0)",
    "%": "({0} % {1} if {1} else 0)",
    "min": "({0} if {0} < {1} else {1})",
    "max": "({0} if {0} > {1} else {1})",
    "<": "(1 if {} < {} else 0)",
    "==": "(1 if {} == {} else 0)",
    "?": "({1} if {0} else {2})",
    "wrap": "({0} if -{1} <= {0} < {1} else ({0} + {1}) % (2 * {1}) - {1})",
    "size": "{}.size",
    "item": "(int({0}.item({1})) if {1} < {0}.size else 0)",
}
_interned: weakref.WeakValueDictionary[tuple[Operation, Dims], Sym] = weakref.WeakValueDictionary()


def _bound(op: Operation, args: Dims, natural: bool) -> int:
    """A magnitude that the result of an operation cannot exceed, or _UNBOUNDED."""
    bounds = [abs(arg) if isinstance(arg, int) else arg.bound for arg in args]
    match op:
        case "+":
            return min(bounds[0] + bounds[1], _UNBOUNDED)
        case "*":
            return min(bounds[0] * bounds[1], _UNBOUNDED)
        case "//":
            return bounds[0]
        case "%" | "wrap":
            return bounds[1]
        case "min" | "max" | "?":
            return max(bounds[-2:])
        case "<" | "==":
            return 1
    return _LONGEST_AXIS if natural else _UNBOUNDED


def _make(op: Operation, *args: Dim, natural: bool = False) -> Sym:
    found = _interned.get((op, args))  # needs no lock: threads that compile never share symbols
    if found is None:
        found = _interned[op, args] = Sym(op, args, natural)
    return found


def symbol(source: str, natural: bool = False, dynamic: bool = False) -> Sym:
    """A new unknown. `source` is Python that reads it from the list `arrays`."""
    return Sym(source, (), natural, dynamic)


def apply(function: Callable[..., object], *args: Dim) -> Sym:
    """Whatever `function` makes of the values of `args`; an array, if `item` and `size` are to read it."""
    return _make(function, *args)


def item(array: Sym, position: int) -> Dim:
    return _make("item", array, position)


def size(array: Sym) -> Dim:
    return _make("size", array, natural=True)


def is_natural(a: Dim) -> bool:
    """Whether `a` is known not to be negative."""
    return a >= 0 if isinstance(a, int) else a.natural


def is_dynamic(a: Dim) -> bool:
    return isinstance(a, Sym) and a.dynamic


def _below(a: Dim, b: Dim) -> bool:
    """Whether a <= b is known."""
    if isinstance(a, Sym):
        return a is b
    return a <= b if isinstance(b, int) else a <= 0 and b.natural


def minimum(a: Dim, b: Dim) -> Dim:
    """The smaller of two sizes."""
    if _below(a, b):
        return a
    if _below(b, a):
        return b
    return _make("min", a, b, natural=is_natural(a) and is_natural(b))


def maximum(a: Dim, b: Dim) -> Dim:
    """The larger of two sizes."""
    if _below(a, b):
        return b
    if _below(b, a):
        return a
    return _make("max", a, b, natural=is_natural(a) or is_natural(b))


def less(a: Dim, b: Dim) -> Dim:
    """1 if a < b, else 0. Multiply such conditions for "and", and add them for "or"."""
    if _below(b, a):
        return 0
    if isinstance(a, int) and _below(a + 1, b):
        return 1
    return _make("<", a, b, natural=True)


def at_most(a: Dim, b: Dim) -> Dim:
    """1 if a <= b, else 0."""
    return equal(less(b, a), 0)


def equal(a: Dim, b: Dim) -> Dim:
    """1 if a == b, else 0."""
    if a == b:
        return 1
    if isinstance(a, int) and isinstance(b, int):
        return 0
    return _make("==", a, b, natural=True)


def select(condition: Dim, a: Dim, b: Dim) -> Dim:
    """`a` unless the condition is 0, else `b`."""
    if isinstance(condition, int) or a == b:
        return a if condition else b
    return _make("?", condition, a, b, natural=is_natural(a) and is_natural(b))


def product(dims: Iterable[Dim]) -> Dim:
    """The product of any number of sizes."""
    result: Dim = 1
    for factor in dims:
        result = result * factor
    return result


@overload
def ceil_div(a: int, b: int) -> int: ...
@overload
def ceil_div(a: Dim, b: Dim) -> Dim: ...
def ceil_div(a: Dim, b: Dim) -> Dim:
    """a / b, rounded up."""
    return (a + (b - 1)) // b


def wrapped(a: Dim, bits: int) -> Dim:
    """What a signed integer of so many bits makes of `a`. Dims themselves are exact, but a graph's arithmetic wraps."""
    half = 1 << (bits - 1)
    if isinstance(a, int):
        return (a + half) % (2 * half) - half
    return a if a.bound < half else _make("wrap", a, half)


def _quotient(a: Dim, b: Dim) -> Dim:
    return 0 if b == 0 else a // b


def _remainder(a: Dim, b: Dim) -> Dim:
    return 0 if b == 0 else a % b


# The function that makes each kind of arithmetic Sym, and that also computes it on ints.
OPERATIONS: dict[Operation, Callable[..., Dim]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": _quotient,
    "%": _remainder,
    "min": minimum,
    "max": maximum,
    "<": less,
    "==": equal,
    "?": select,
}


def ints(dims: Iterable[Dim]) -> tuple[int, ...]:
    """Sizes that are all known, as they are in `perform`."""
    known = tuple(dims)
    assert all(isinstance(size, int) for size in known), known
    return tuple([size for size in known if isinstance(size, int)])


def postorder(root: Dim, known: Container[Dim]) -> list[Dim]:
    """`root` and every Dim under it that is not `known`, operands first."""
    order: dict[Dim, None] = {}
    stack = [root]
    while stack:
        top = stack[-1]
        operands = top.args if isinstance(top, Sym) and top not in known else ()
        if missing := [arg for arg in operands if arg not in order and arg not in known]:
            stack += missing
        elif stack.pop() not in known:
            order[top] = None
    return list(order)


def atoms(dims: Iterable[Dim]) -> list[Sym]:
    """The Syms that are read from the inputs, and on which `dims` are only arithmetic."""
    seen: set[Dim] = set()
    found = []
    pending = list(dims)
    for size in pending:
        if isinstance(size, Sym) and size not in seen:
            seen.add(size)
            if size.op in OPERATIONS or size.op == "wrap":
                pending += size.args
            else:
                found.append(size)
    return found


class Require:
    """What a shape rule checks sizes with, and asks about its node.

    One rule serves four uses, each a subclass: the sizes in types, inferred shapes, the checks before `perform`, and
    those of compiled code. So a size may be an int or a Sym, and a rule never branches on one that could be either:
    it computes with this module's functions. A failed check need not raise at once, so the rule must be able to go on.

    A message has a `{}` for each of its `values`, which are Dims or tuples of them.
    """

    def __call__(self, holds: Dim, message: str, *values: Dim | Dims, kind: type[Exception] = ValueError) -> None:
        """Refuse sizes for which `holds` is 0."""
        raise NotImplementedError

    def same(self, a: Dim, b: Dim, message: str, *values: Dim | Dims, kind: type[Exception] = ValueError) -> Dim:
        """Require two sizes to be equal, and return the better known."""
        if a != b:
            self(equal(a, b), message, *values, kind=kind)
        return b if isinstance(b, int) and not isinstance(a, int) else a

    def stretches(self, own: Dim, size: Dim, message: str, *values: Dim | Dims) -> Dim:
        """Require an axis of length `own` to have this size, or length 1 and so be repeated. Return the size."""
        own = self.simplest(own)
        if own == 1:
            return size
        if isinstance(own, int) or self.simplest(size) in (1, own):
            return self.same(size, own, message, *values)
        self(equal(own, size) + equal(own, 1), message, *values)
        return size

    def natural(self, size: Dim) -> Dim:
        """Require a size that the user gave not to be negative, and return it."""
        self(at_most(0, size), NEGATIVE, size)
        return maximum(size, 0)

    def sizes(self, position: int, count: int) -> Dims:
        """The `count` elements of the input at `position`, which is one of the op's `size_inputs`."""
        raise NotImplementedError

    def size(self, position: int) -> Dim:
        """The value of the scalar input at `position`, which is one of the op's `size_inputs`."""
        return self.sizes(position, 1)[0]

    def broadcastable(self, position: int) -> tuple[bool, ...]:
        """Which axes of the input at `position` are repeated to fit. Having size 1 is not enough."""
        raise NotImplementedError

    def simplest(self, size: Dim) -> Dim:
        """The best known size that earlier checks have made equal to this one."""
        return size

    def unknown(self) -> Dim:
        """A size that depends on the data, so that only running the op can tell it."""
        return symbol("unknown", natural=True)


NEGATIVE = "a size cannot be negative, but is {}."


class Check(NamedTuple):
    """A condition on sizes. `message` has a `{}` for each of `values`."""

    holds: Dim
    kind: type[Exception]
    message: str
    values: tuple[Dim | Dims, ...]
    node: Blamed | None


class Facts:
    """The checks that a program makes on its sizes, and the equalities that follow once they pass."""

    def __init__(self) -> None:
        self.checks: dict[Dim, Check] = {}
        self._parent: dict[Dim, Dim] = {}

    def require(self, check: Check) -> None:
        if not (isinstance(check.holds, int) and check.holds):
            self.checks.setdefault(check.holds, check)

    def find(self, a: Dim) -> Dim:
        """The simplest Dim known to equal `a`."""
        root = a
        while root in self._parent:
            root = self._parent[root]
        while a in self._parent:
            self._parent[a], a = root, self._parent[a]
        return root

    def unite(self, a: Dim, b: Dim) -> Dim:
        """Record that a check has made `a` and `b` equal."""
        simpler, other = sorted((self.find(a), self.find(b)), key=_complexity)
        if simpler != other and isinstance(other, Sym):
            self._parent[other] = simpler
        return simpler


def _complexity(a: Dim) -> tuple[int, ...]:
    return (a.dynamic, a.depth) if isinstance(a, Sym) else ()


Evaluate: TypeAlias = Callable[[Sequence[object]], tuple[tuple[int, ...], ...]]


def evaluator(groups: Sequence[Sequence[Dim]], checks: Sequence[Check] = ()) -> Evaluate:
    """Compile a function of `arrays` that makes `checks` and returns one tuple of ints for each group."""
    names: dict[Dim, str] = {}
    scope: dict[str, object] = {"fail": lambda number, arrays: _failure(checks[number], arrays)}
    lines = ["def evaluate(arrays):"]

    def name(root: Dim) -> str:
        if root not in names:
            for size in postorder(root, names):
                names[size] = f"({size})" if isinstance(size, int) else define(size)
        return names[root]

    def define(size: Sym) -> str:
        number = len(lines)
        args = [names[arg] for arg in size.args]
        if callable(size.op):
            scope[f"f{number}"] = size.op
            source = f"f{number}({', '.join(args)})"
        else:
            source = _SOURCE[size.op].format(*args) if args else size.op
        lines.append(f" d{number} = {source}")
        return f"d{number}"

    for number, check in enumerate(checks):
        holds = name(check.holds)
        lines.append(f" if not {holds}: raise fail({number}, arrays)")
    results = ["(" + "".join(f"{name(dim)}, " for dim in group) + "), " for group in groups]
    defined: dict[str, Evaluate] = {}
    exec("\n".join([*lines, f" return ({''.join(results)})"]), scope, defined)
    return defined["evaluate"]


def _failure(check: Check, arrays: Sequence[object]) -> Exception:
    found = evaluator([value if isinstance(value, tuple) else (value,) for value in check.values])(arrays)
    shown = [got if isinstance(value, tuple) else got[0] for value, got in zip(check.values, found, strict=True)]
    return node_error(check.kind, check.node, check.message.format(*shown))
