"""Numbers with twice the digits of a float64, for exponents, whose rounding an exponential magnifies."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

from symgraph.dtype import FLOAT64
from symgraph.kernel.expr import Expr, const, fma, where
from symgraph.kernel.functions import elementary, fitted
from symgraph.kernel.functions.elementary import fused, polynomial

_FORM = elementary.FORMATS[FLOAT64]


class Precise(NamedTuple):
    """The sum of two floats, of which `low` is far the smaller."""

    high: Expr
    low: Expr

    @staticmethod
    def of(x: Expr) -> Precise:
        return Precise(x, const(-0.0, x.dtype))

    @staticmethod
    def sum(a: Expr, b: Expr) -> Precise:
        high = a + b
        from_b = high - a
        return Precise(high, (a - (high - from_b)) + (b - from_b))

    @staticmethod
    def ordered_sum(large: Expr, small: Expr) -> Precise:
        high = large + small
        return Precise(high, (large - high) + small)

    @staticmethod
    def product(a: Expr, b: Expr) -> Precise:
        high = fused(a, b, 0)  # a GPU's compiler could merge a plain product into a later sum
        return Precise(high, fused(a, b, -high))

    def plus(self, other: Precise) -> Precise:
        high, low = Precise.sum(self.high, other.high)
        return Precise.ordered_sum(high, low + (self.low + other.low))

    def times(self, factor: Expr) -> Precise:
        high, low = Precise.product(self.high, factor)
        return Precise(high, fma(self.low, factor, low))

    def negated(self) -> Precise:
        return Precise(-self.high, -self.low)


def precise_log(x: Expr) -> Precise:
    """To 65 bits, for a positive and finite x. It is e log(2) + 2s + s**3 (2 / 3 + ...)."""
    e, f = elementary.split_float(x)
    inverse = 1 / (f + 2)
    s = fused(f, inverse, 0)
    s_low = fused(-s, f, fma(s, -2, f)) * inverse
    square = Precise.product(s, s)
    z = square.high
    cube = square.times(s)
    rest = polynomial(z, fitted.LOG_TAIL[FLOAT64])
    thirds, thirds_low = elementary.pieces(Fraction(2, 3), FLOAT64)
    factor = fused(z, rest, thirds)
    factor_low = fused(z, rest, thirds - factor) + thirds_low
    odd_terms = cube.times(factor)
    series = Precise.ordered_sum(s + s, odd_terms.high)
    total = Precise.ordered_sum(e * _FORM.ln2_high, series.high)
    small = fma(s_low + s_low, fma(z, z, z) + 1, fma(cube.high, factor_low, odd_terms.low))
    return Precise(total.high, total.low + (series.low + fma(e, _FORM.ln2_low, small)))


def precise_exp(x: Precise) -> Expr:
    """It errs by a fifth of a unit before its last rounding, so a result that is a float comes out exactly."""
    limit = _FORM.exp_limit
    shift, factor = elementary.headroom(x.high, limit)
    high = elementary.clamp(x.high, -limit, limit)
    shifted = fma(high, 1 / math.log(2), shift)
    n = shifted - shift
    r_high = fma(n, -_FORM.ln2_high, high)
    r_low = fma(n, -_FORM.ln2_low, where(abs(x.high) < limit, x.low, 0))
    r = r_high + r_low
    head = Precise.ordered_sum(const(1, FLOAT64), r_high)
    rest = fma(r * r, elementary.exp_remainder(r), r_low + head.low)
    return (head.high + rest) * elementary.two_to_the(shifted) * factor
