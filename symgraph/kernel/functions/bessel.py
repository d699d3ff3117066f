"""Bessel functions of orders 0 and 1, for every device."""

from __future__ import annotations

import math
from functools import partial

from symgraph.dtype import FLOAT64
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, call, fma, where
from symgraph.kernel.functions import fitted
from symgraph.kernel.functions.elementary import by_width, economised, polynomial
from symgraph.kernel.functions.stepwise import Stepwise, branch

_TURN = 8  # where the forms for a large argument take over


def _power_series(order: int, sign: int, terms: int) -> tuple[float, ...]:
    """That of a Bessel function over x**order, in x * x / 4."""
    return tuple(sign**k / (math.factorial(k) * math.factorial(k + order) * 2**order) for k in range(terms))


def _near_modified(order: int, x: Expr) -> Expr:
    """The power series, whose terms are all positive."""
    series = polynomial(x * x * 0.25, _power_series(order, 1, by_width(x, 15, 22)))
    return series * x if order else series


def _far_scaled(order: int, x: Expr) -> Expr:
    inverse = 1 / abs(x)
    size = polynomial(fma(inverse, 16, -1), (fitted.I1E if order else fitted.I0E)[x.dtype]) / call("sqrt", abs(x))
    return call("copysign", size, x) if order else size


def _modified(order: int, k: Builder, x: Expr) -> Expr:
    root = call("exp", abs(x) * 0.5)  # the whole exponential would overflow before the result does
    return branch(k, abs(x) > _TURN, _far_scaled(order, x) * root * root, _near_modified(order, x))


def _scaled(order: int, k: Builder, x: Expr) -> Expr:
    return branch(k, abs(x) > _TURN, _far_scaled(order, x), _near_modified(order, x) * call("decay", -abs(x)))


i0 = Stepwise(partial(_modified, 0))
i1 = Stepwise(partial(_modified, 1))
i0e = Stepwise(partial(_scaled, 0))
i1e = Stepwise(partial(_scaled, 1))


@Stepwise
def bessel_gap(k: Builder, x: Expr) -> Expr:
    """i0e(|x|) - i1e(|x|), which is small beside both for a large x."""
    a = abs(x)
    inverse = 1 / a
    far = polynomial(fma(inverse, 16, -1), fitted.FAR_GAP[x.dtype]) * inverse * call("sqrt", inverse)
    return branch(k, a > _TURN, far, polynomial(fma(a / (a + 8), 4, -1), fitted.NEAR_GAP[x.dtype]) / (a + 1))


def _near(order: int, x: Expr) -> Expr:
    """j(x) / x**order, for |x| up to 8."""
    first, *rest = _power_series(order, -1, 16)
    z = x * x * 0.25
    small = fma(z, polynomial(z, economised(tuple(rest), 0.0, 1.0, by_width(x, 5, 9))), first)
    table = fitted.J1_NEAR if order else fitted.J0_NEAR
    wide = x.cast(FLOAT64)  # the polynomial's terms are larger than its value
    return where(z < 1, small, polynomial(fma(wide * (1 / 32), wide, -1), table[x.dtype]).cast(x.dtype))


def _far(order: int, a: Expr) -> Expr:
    """Hankel's form, for a from 8 up. The quarter turns of its phase are sums of sines, since a must not be rounded."""
    inverse = 1 / a
    z = inverse * inverse * 64
    p = polynomial(z, (fitted.J1_P if order else fitted.J0_P)[a.dtype])
    q = polynomial(z, (fitted.J1_Q if order else fitted.J0_Q)[a.dtype]) * inverse
    sine = call("sin", a)
    cosine = call("cos", a)
    wave = fma(p, sine - cosine, q * (sine + cosine)) if order else fma(p, sine + cosine, q * (cosine - sine))
    return wave * call("sqrt", inverse) * (1 / math.sqrt(math.pi))


@Stepwise
def j0(k: Builder, x: Expr) -> Expr:
    return branch(k, abs(x) > _TURN, _far(0, abs(x)), _near(0, x))


@Stepwise
def j1(k: Builder, x: Expr) -> Expr:
    return branch(k, abs(x) > _TURN, _far(1, abs(x)) * call("copysign", 1, x), _near(1, x) * x)
