"""The gamma function and its relatives, for every device.

Several rest on gamma(a + 1) = m**a exp(binet(m) - m) sqrt(2 pi m), where m = a + 1. That holds for every a from 0 up,
and hardly notices that m is rounded.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from symgraph.dtype import FLOAT64
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, call, const, fma, where
from symgraph.kernel.functions import fitted
from symgraph.kernel.functions.elementary import by_width, economised, polynomial
from symgraph.kernel.functions.jets import Jet
from symgraph.kernel.functions.precise import Precise, precise_exp, precise_log
from symgraph.kernel.functions.stepwise import Stepwise, branch
from symgraph.kernel.functions.trigonometry import sin_pi

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)  # B2, B4, ...
_EULER = 0.5772156649015329
ROOT_TWO_PI = 2.5066282746310007


def _log(x: Expr) -> Expr:
    return call("log", x)


def is_whole(x: Expr) -> Expr:
    return x.eq(call("rint", x))


def binet(m: Jet) -> Jet:
    """What Stirling's formula leaves of log gamma(m), for a float64 from 1 up."""
    t = 1 / m
    above, below = fitted.BINET[FLOAT64]
    return t * t.polynomial(above) / t.polynomial(below)


def _divided_difference(coefficients: Sequence[float], s: Jet, t: Jet) -> tuple[Jet, Jet]:
    """p(s), and (p(t) - p(s)) / (t - s)."""
    slope = s.constant(coefficients[-1])
    value = slope.fma(s, coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        slope = slope.fma(t, value)
        value = value.fma(s, coefficient)
    return value, slope


def rising_excess(m: Jet, step: Jet) -> Jet:
    """log(gamma(m + step) / gamma(m)) - step log(m + step), for m from 1 up, however small the step."""
    s = 1 / m
    t = 1 / (m + step)
    above, below = fitted.BINET[FLOAT64]
    top, top_slope = _divided_difference((0.0, *above), s, t)
    bottom, bottom_slope = _divided_difference(below, s, t)
    binet_slope = (top_slope - top / bottom * bottom_slope) / t.polynomial(below)
    return (m - 0.5) * (step / m).log1p() - step - step * t * s * binet_slope


@Stepwise
def gamma(k: Builder, given: Expr) -> Expr:
    """It is exact for the factorials that a float64 holds."""
    x = given.cast(FLOAT64)
    a = where(abs(x) > 200, 200, abs(x))
    m = a + 1
    # The 4 is given back by a factor, so that the exponential does not overflow before the result does.
    rest = Precise.sum(-m, binet(Jet.of(m)).value).plus(Precise.of(const(-4, FLOAT64)))
    exponent = precise_log(m).times(a).plus(rest)
    root = call("sqrt", m) * 136.85726661562484  # sqrt(2 pi) exp(4)
    negative = x < 0
    power = precise_exp(Precise(*[where(negative, -part, part) for part in exponent]))
    reflected = where(is_whole(x), math.nan, power * (math.pi / (sin_pi(x) * root)))
    result = k.local(branch(k, negative, reflected, power * (root / where(x > a, a, x))))
    with k.when(is_whole(x) & (x > 0) & (x < 24)):
        result.set(1)
        with k.loop(2, 23) as counter:
            factor = counter.cast(FLOAT64)
            k.break_if(factor >= x)
            result.set(result.get() * factor)
    return result.get().cast(given.dtype)


def _zeta_tail(s: int) -> float:
    """The sum of n**-s from n = 2 up, by the Euler-Maclaurin formula from n = 20."""
    terms = [float(n) ** -s for n in range(2, 20)] + [20.0 ** (1 - s) / (s - 1), 20.0**-s / 2]
    for k, number in enumerate(_BERNOULLI, 1):
        terms.append(number * math.comb(s + 2 * k - 2, 2 * k - 1) / (2 * k) * 20.0 ** (1 - s - 2 * k))
    return math.fsum(terms)


def _gammaln_positive(x: Expr) -> Expr:
    """Below 8.5, steps of one lead to a series around 2, which keeps the zeros at 1 and 2. Above, Stirling's series."""
    n = call("rint", x)
    t = x - n
    product = where(n.eq(0), x * (x + 1), where(n.eq(1), x, 1))
    for k in range(2, 8):
        product = where(n > k, product * (t + k), product)
    series = (1 - _EULER, *((-1) ** k * _zeta_tail(k) / k for k in range(2, 32)))
    near_two = t * polynomial(t, economised(series, -0.5, 0.5, by_width(x, 9, 19)))
    logarithm = _log(where(n > 8, x, product))
    stirling = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI[: by_width(x, 2, 7)], 1)]
    inverse = 1 / x
    rest = fma(inverse, polynomial(inverse * inverse, stirling), math.log(2 * math.pi) / 2 - 0.5)
    return where(n > 8, fma(x - 0.5, logarithm - 1, rest), near_two + where(n < 2, -logarithm, logarithm))


@Stepwise
def gammaln(k: Builder, x: Expr) -> Expr:
    positive = _gammaln_positive(abs(x))
    reflected = -_log(abs(x * sin_pi(x) / math.pi)) - positive
    # So near to 0 the two sides agree, and the product above would underflow.
    return where(abs(x).eq(math.inf), x, branch(k, x < -1e-18, reflected, positive))


@Stepwise
def betaln(k: Builder, first: Expr, second: Expr) -> Expr:
    """The large terms of the three log gammas are cancelled by hand."""
    a = first.cast(FLOAT64)
    b = second.cast(FLOAT64)
    small = where(a < b, a, b)
    large = where(a < b, b, a)
    rests = [binet(Jet.of(x + 1)).value for x in (a, b, a + b)]
    powers = fma(a, call("log1p", b / (a + 1)), b * call("log1p", a / (b + 1)))
    root = call("sqrt", (small + 1) / (small / (large + 1) + 1)) * (small / large + 1) * (ROOT_TWO_PI / math.e)
    size = _log(root / small) + (rests[0] + rests[1] - rests[2]) - powers
    ordinary = (small > 1e-300) & (large < math.inf)
    result = k.local(size)
    with k.when(~ordinary):
        total = k.local(const(0, FLOAT64))
        with k.loop(0, 3) as turn:  # a loop, so that the function is written out once
            term = call("gammaln", where(turn.eq(0), a + b, where(turn.eq(1), large, small)))
            total.set(total.get() + where(turn.eq(0), -term, term))
        at_infinity = where(small > 0, const(-math.inf, FLOAT64), math.inf)
        value = where(large.eq(math.inf) & small.eq(small), at_infinity, total.get())
        result.set(where(a.eq(0) | b.eq(0), math.inf, value))
    return result.get().cast(first.dtype)


def _quotient(t: Expr, fit: tuple[Sequence[float], Sequence[float]]) -> Expr:
    return polynomial(t, fit[0]) / polynomial(t, fit[1])


@Stepwise
def psi(k: Builder, x: Expr) -> Expr:
    """From its value at |x| + 1, by a step back or by reflection."""
    m = abs(x) + 1
    t = 1 / m
    ahead = fma(-t, fma(t, _quotient(t, fitted.PSI[x.dtype]), 0.5), _log(m))
    reflected = where(is_whole(x), math.nan, ahead - math.pi * sin_pi(x, 1) / sin_pi(x))
    return branch(k, x < 0, reflected, ahead - 1 / x)


@Stepwise
def psi_gap(k: Builder, first: Expr, second: Expr) -> Expr:
    """psi(a + b) - psi(a), which keeps its digits where b is much the smaller."""
    a = first.cast(FLOAT64)
    b = second.cast(FLOAT64)
    excess = rising_excess(Jet.variable(a + 1, [True]), Jet.of(b)).derivative(1)
    result = k.local(excess + b / (a + b + 1) + b / (a + b) / a)
    with k.when(~((a > 0) & (b >= 0) & (a + b < math.inf))):
        result.set(call("psi", a + b) - call("psi", a))
    return result.get().cast(first.dtype)


@Stepwise
def tri_gamma(k: Builder, x: Expr) -> Expr:
    t = 1 / (abs(x) + 1)
    ahead = fma(t * t, fma(t, _quotient(t, fitted.TRI_GAMMA[x.dtype]), 0.5), t)
    ratio = math.pi / sin_pi(x)
    reflected = where(x.eq(-math.inf), math.inf, ratio * ratio - ahead)
    return branch(k, x < 0, reflected, ahead + 1 / (x * x))


def _scaled_zeta(k: Builder, s: Expr, x: Expr, is_rough: bool) -> Expr:
    """The sum of (x / (x + j))**s from j = 0 up: term by term, until the Euler-Maclaurin formula can finish it."""
    enough = k.keep(fma(s, 0.55, 3.5) if is_rough else fma(s, 1.25, 9))
    total = k.local(const(0, FLOAT64))
    point = k.local(x)
    term = k.local(const(1, FLOAT64))
    with k.loop(1, 100) as counter:
        k.break_if(~(point.get() < enough) | (term.get() < 1e-18))
        step = counter.cast(FLOAT64)
        total.set(total.get() + term.get())
        point.set(x + step)
        term.set(call("decay", -s * call("log1p", step / x)))
    y = point.get()
    inverse = 1 / y
    series = const(0, FLOAT64)
    for j, number in reversed(list(enumerate(_BERNOULLI, 1))):
        series = fma(series, (s + (2 * j - 1)) * inverse * ((s + 2 * j) * inverse), number / math.factorial(2 * j))
    tail = term.get() * (y / (s - 1) + fma(series * s, inverse, 0.5))
    return total.get() + where(y < enough, 0, tail)


@Stepwise
def polygamma(k: Builder, order: Expr, given: Expr) -> Expr:
    """n! times Hurwitz's zeta function. For a negative x, that is three of them at positive points."""
    x = given.cast(FLOAT64)
    n = order.cast(FLOAT64)
    s = n + 1
    sign = k.keep(where(is_whole(s * 0.5), const(1, FLOAT64), -1))
    valid = (n > 0) & is_whole(n)
    negative = x < 0
    factorial = k.keep(call("gamma", s))
    total = k.local(const(0, FLOAT64))
    with k.loop(0, 3) as turn:
        k.break_if(~valid | ((turn > 0) & ~negative))
        reflected = where(turn.eq(0), x - call("floor", x), where(turn.eq(1), call("ceil", x) - x, 1 - x))
        point = where(negative, reflected, x)
        zeta = _scaled_zeta(k, s, point, is_rough=given.dtype is not FLOAT64)
        root = call("pow", point, s * -0.5)  # the whole power could underflow before the result does
        weight = where(turn.eq(0), sign, (3 - turn * 2).cast(FLOAT64))
        total.set(fma(root * zeta * factorial * root, weight, total.get()))
    value = where((x <= 0) & is_whole(x), sign * math.inf, where(x.eq(math.inf), sign * 0, total.get()))
    return branch(k, n.eq(0), call("psi", x), where(valid, value, math.nan)).cast(given.dtype)
