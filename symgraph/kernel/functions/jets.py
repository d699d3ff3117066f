"""Expressions that carry their first and second derivatives, so that one algorithm gives a function and its slopes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import TypeAlias

from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, Scalar, call, const, fma, lift, where
from symgraph.kernel.functions.elementary import horner

Operand: TypeAlias = "Jet | Expr | float"


class Jet:
    """A value and its derivatives along up to two directions.

    `parts` is keyed by a bit for each direction: 0 is the value, and 3 the mixed derivative. A missing part is 0.
    """

    def __init__(self, parts: dict[int, Expr]) -> None:
        self.parts = parts
        self.value = parts[0]

    @staticmethod
    def of(value: Expr) -> Jet:
        return Jet({0: value})

    @staticmethod
    def variable(value: Expr, moves: Iterable[bool]) -> Jet:
        """`moves` says for each direction whether it is this variable's."""
        return Jet({0: value} | {1 << k: const(1, value.dtype) for k, own in enumerate(moves) if own})

    def constant(self, value: Scalar) -> Jet:
        return Jet.of(lift(value, self.value.dtype))

    def _lifted(self, other: Operand) -> Jet:
        return other if isinstance(other, Jet) else self.constant(other)

    def part(self, key: int) -> Expr:
        return self.parts[key] if key in self.parts else const(0, self.value.dtype)

    def derivative(self, order: int) -> Expr:
        """Along each of the first `order` directions."""
        return self.part(2**order - 1)

    def with_value(self, value: Expr) -> Jet:
        """The same derivatives, beside a value that was computed more carefully."""
        return Jet(self.parts | {0: value})

    def __add__(self, other: Operand) -> Jet:
        parts = dict(self.parts)
        for key, part in self._lifted(other).parts.items():
            parts[key] = parts[key] + part if key in parts else part
        return Jet(parts)

    __radd__ = __add__

    def __neg__(self) -> Jet:
        return Jet({key: -part for key, part in self.parts.items()})

    def __sub__(self, other: Operand) -> Jet:
        return self + -other

    def __rsub__(self, other: float) -> Jet:
        return -self + other

    def _product_onto(self, other: Operand, parts: dict[int, Expr]) -> Jet:
        for i, a in self.parts.items():
            for j, b in self._lifted(other).parts.items():
                if not i & j:
                    parts[i | j] = fma(a, b, parts[i | j]) if i | j in parts else a * b
        return Jet(parts)

    def __mul__(self, other: Operand) -> Jet:
        return self._product_onto(other, {})

    __rmul__ = __mul__

    def fma(self, factor: Operand, term: Operand) -> Jet:
        return self._product_onto(factor, dict(self._lifted(term).parts))

    def __truediv__(self, other: Operand) -> Jet:
        divisor = self._lifted(other)
        inverse = 1 / divisor.value
        parts = {0: self.value / divisor.value}
        for key in keys(self, divisor)[1:]:
            rest = self.part(key)
            for j, b in divisor.parts.items():
                if j and j & key == j:
                    rest = fma(-b, parts[key ^ j], rest)
            parts[key] = rest * inverse
        return Jet(parts)

    def __rtruediv__(self, other: float) -> Jet:
        return self.constant(other) / self

    def through(self, value: Expr, slope: Expr, curvature: Expr) -> Jet:
        """A function of this, given that function's value and first two derivatives here."""
        parts = {key: part * slope for key, part in self.parts.items()} | {0: value}
        if 1 in parts and 2 in parts:
            parts[3] = fma(self.parts[1] * curvature, self.parts[2], parts.get(3, -0.0))
        return Jet(parts)

    def exponential(self, value: Expr) -> Jet:
        """exp of this, whose value is known."""
        return self.through(value, value, value)

    def exp(self) -> Jet:
        return self.exponential(call("exp", self.value))

    def log(self) -> Jet:
        inverse = 1 / self.value
        return self.through(call("log", self.value), inverse, -inverse * inverse)

    def log1p(self) -> Jet:
        return (self + 1).log().with_value(call("log1p", self.value))

    def sqrt(self) -> Jet:
        root = call("sqrt", self.value)
        return self.through(root, 0.5 / root, -0.25 / root / self.value)

    def polynomial(self, coefficients: Sequence[float]) -> Jet:
        """Each derivative is a polynomial of its own. Sharing steps would hold a register for every one of them."""
        values = []
        for _ in range(3):
            values.append(horner(self.value, coefficients or [0.0]))
            coefficients = [k * coefficient for k, coefficient in enumerate(coefficients)][1:]
        return self.through(*values)

    def kept(self, k: Builder) -> Jet:
        """Computed here, and not in each block or step that uses it."""
        return Jet({key: k.keep(part) for key, part in self.parts.items()})


def keys(*jets: Jet) -> list[int]:
    """The parts that a function of these may have."""
    directions = reduce(int.__or__, [key for jet in jets for key in jet.parts])
    return [key for key in range(4) if key & directions == key]


def either(condition: Expr, a: Jet, b: Jet) -> Jet:
    return Jet({key: where(condition, a.part(key), b.part(key)) for key in sorted(a.parts | b.parts)})


class LocalJet:
    """A builder's local for each of the parts `keys`."""

    def __init__(self, k: Builder, keys: Iterable[int], first: Jet) -> None:
        self._locals = {key: k.local(first.part(key)) for key in keys}

    def get(self) -> Jet:
        return Jet({key: local.get() for key, local in self._locals.items()})

    def set(self, value: Jet) -> None:
        # A derivative goes first. After the value, it would keep all of that one's steps in registers.
        for key, local in reversed(self._locals.items()):
            local.set(value.part(key))
