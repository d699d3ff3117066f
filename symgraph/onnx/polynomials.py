"""One form for sizes that are equal by the laws of arithmetic, such as `b * s * 384 // (s * 32 * b)` and 12."""

from __future__ import annotations

from collections import Counter
from typing import TypeAlias

from symgraph import dim
from symgraph.dim import Dim, Sym

Monomial: TypeAlias = tuple[int, ...]  # the numbers of its factors, in order
Polynomial: TypeAlias = dict[Monomial, int]  # the coefficients that are not zero

MOST_TERMS = 64  # a longer product is left as it is


class Simplifier:
    """Writes each size as a polynomial in those that are not sums or products."""

    def __init__(self) -> None:
        self._factors: list[Dim] = []
        self._known: dict[Dim, Polynomial] = {}

    def __call__(self, size: Dim) -> Dim:
        if isinstance(size, int):
            return size
        for part in dim.postorder(size, self._known):
            self._known[part] = self._polynomial(part)
        return self._size(self._known[size])

    def _size(self, polynomial: Polynomial) -> Dim:
        total: Dim = 0
        for monomial, coefficient in sorted(polynomial.items(), reverse=True):
            total = total + dim.product(self._factors[k] for k in monomial) * coefficient
        self._known.setdefault(total, polynomial)
        return total

    def _polynomial(self, size: Dim) -> Polynomial:
        if isinstance(size, int) or not size.args:
            return self._factor(size)
        operands = [self._known[arg] for arg in size.args]
        if size.op == "+":
            return _collected([*operands[0].items(), *operands[1].items()])
        if size.op == "*" and len(operands[0]) * len(operands[1]) <= MOST_TERMS:
            return _product(*operands)
        if size.op == "//" and (quotient := _exact_quotient(*operands)) is not None:
            return quotient
        if size.op == "wrap":  # no size of an array overflows
            return operands[0]
        args = [self._size(operand) for operand in operands]
        if size.op == "==" and _differ_in_sign(*args):
            return {}
        return self._factor(dim.OPERATIONS[size.op](*args))

    def _factor(self, size: Dim) -> Polynomial:
        if isinstance(size, int):
            return _collected([((), size)])
        if size not in self._known:
            self._known[size] = {(len(self._factors),): 1}
            self._factors.append(size)
        return self._known[size]


def _differ_in_sign(a: Dim, b: Dim) -> bool:
    return any(isinstance(x, Sym) and x.natural and isinstance(y, int) and y < 0 for x, y in [(a, b), (b, a)])


def _collected(terms: list[tuple[Monomial, int]]) -> Polynomial:
    total: Counter[Monomial] = Counter()
    for monomial, coefficient in terms:
        total[monomial] += coefficient
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    return _collected([(tuple(sorted(x + y)), p * q) for x, p in a.items() for y, q in b.items()])


def _exact_quotient(a: Polynomial, b: Polynomial) -> Polynomial | None:
    """a / b, if b's leading term divides the terms of `a` into a polynomial that multiplies back to it."""
    if not b:
        return None
    divisor = max(b, key=lambda monomial: (len(monomial), monomial))
    quotient = {}
    for monomial, coefficient in a.items():
        if Counter(divisor) <= Counter(monomial) and coefficient % b[divisor] == 0:
            quotient[tuple((Counter(monomial) - Counter(divisor)).elements())] = coefficient // b[divisor]
    return quotient if _product(quotient, b) == a else None
