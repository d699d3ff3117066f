"""Sizes that are unknown until a call: small interned integer expressions.

A `Dim` is a plain int or a `Sym`. Equal expressions are one object, so `==` means "provably equal".
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from symgraph.errors import node_error


class Sym:
    """An operation on Dims. It is `dynamic` if it depends on an input's value and not just on its layout."""

    __slots__ = ("__weakref__", "args", "depth", "dynamic", "natural", "op")

    def __init__(self, op: Any, args: tuple[Dim, ...], natural: bool = False, dynamic: bool = False) -> None:
        inner = [arg for arg in args if isinstance(arg, Sym)]
        self.op, self.args, self.natural = op, args, natural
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
        return _SOURCE[self.op].format(*parts) if self.op in _SOURCE else f"f({', '.join(parts)})"


Dim: TypeAlias = "int | Sym"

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
    "size": "{}.size",
    "item": "(int({0}.item({1})) if {1} < {0}.size else 0)",
}
_interned: weakref.WeakValueDictionary[tuple[Any, ...], Sym] = weakref.WeakValueDictionary()


def _make(op: Any, *args: Dim, natural: bool = False) -> Sym:
    found = _interned.get((op, args))  # needs no lock, since threads never share symbols
    if found is None:
        found = _interned[op, args] = Sym(op, args, natural)
    return found


def symbol(source: str, natural: bool = False, dynamic: bool = False) -> Sym:
    """A new unknown. `source` is Python that reads it from the list `arrays`."""
    return Sym(source, (), natural, dynamic)


def apply(function: Callable[..., Any], *args: Dim) -> Sym:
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
    return a == b or (isinstance(a, int) and (a <= b if isinstance(b, int) else a <= 0 and b.natural))


def minimum(a: Dim, b: Dim) -> Dim:
    return a if _below(a, b) else b if _below(b, a) else _make("min", a, b, natural=is_natural(a) and is_natural(b))


def maximum(a: Dim, b: Dim) -> Dim:
    return b if _below(a, b) else a if _below(b, a) else _make("max", a, b, natural=is_natural(a) or is_natural(b))


def less(a: Dim, b: Dim) -> Dim:
    return 0 if _below(b, a) else 1 if isinstance(a, int) and _below(a + 1, b) else _make("<", a, b, natural=True)


def at_most(a: Dim, b: Dim) -> Dim:
    return equal(less(b, a), 0)


def equal(a: Dim, b: Dim) -> Dim:
    return int(a == b) if a == b or (isinstance(a, int) and isinstance(b, int)) else _make("==", a, b, natural=True)


def select(condition: Dim, a: Dim, b: Dim) -> Dim:
    if isinstance(condition, int) or a == b:
        return a if condition else b
    return _make("?", condition, a, b, natural=is_natural(a) and is_natural(b))


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for factor in dims:
        result = result * factor
    return result


def ceil_div(a: Dim, b: Dim) -> Dim:
    return (a + (b - 1)) // b


class Check(NamedTuple):
    """A condition on sizes. `message` has a `{}` for each of `values`, which are Dims or tuples of Dims."""

    holds: Dim
    kind: type[Exception]
    message: str
    values: tuple[Any, ...]
    node: Any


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
        a, b = sorted((self.find(a), self.find(b)), key=lambda d: (d.dynamic, d.depth) if isinstance(d, Sym) else ())
        if a != b and isinstance(b, Sym):
            self._parent[b] = a
        return a


def evaluator(groups: Sequence[Sequence[Dim]], checks: Sequence[Check] = ()) -> Callable[[Sequence[Any]], Any]:
    """Compile a function of `arrays` that makes `checks` and returns one tuple of ints for each group."""
    names: dict[Dim, str] = {}
    scope: dict[str, Any] = {"fail": lambda number, arrays: _failure(checks[number], arrays)}
    lines = ["def evaluate(arrays):"]

    def name(root: Dim) -> str:
        stack = [root]
        while stack:
            top = stack[-1]
            if isinstance(top, int):
                names[stack.pop()] = f"({top})"
            elif top in names:
                stack.pop()
            elif missing := [arg for arg in top.args if arg not in names]:
                stack += missing
            else:
                args, names[top] = [names[arg] for arg in top.args], f"d{len(lines)}"
                if callable(top.op):
                    scope[f"f{len(lines)}"] = top.op
                    source = f"f{len(lines)}({', '.join(args)})"
                else:
                    source = _SOURCE[top.op].format(*args) if args else top.op
                lines.append(f" {names[top]} = {source}")
        return names[root]

    for number, check in enumerate(checks):
        lines.append(f" if not {name(check.holds)}: raise fail({number}, arrays)")
    results = ["(" + "".join(f"{name(dim)}, " for dim in group) + "), " for group in groups]
    exec("\n".join([*lines, f" return ({''.join(results)})"]), scope)
    return scope.pop("evaluate")


def _failure(check: Check, arrays: Sequence[Any]) -> Exception:
    found = evaluator([value if isinstance(value, tuple) else (value,) for value in check.values])(arrays)
    shown = [got if isinstance(value, tuple) else got[0] for value, got in zip(check.values, found, strict=True)]
    return node_error(check.kind, check.node, check.message.format(*shown))
