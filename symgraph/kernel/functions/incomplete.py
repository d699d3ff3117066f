"""The regularised incomplete gamma and beta functions, their derivatives by the parameters, and their densities.

The gamma distribution is the beta's limit for a large b, so three methods serve both. Each gives the smaller tail with
all its digits:

- a power series, where a parameter is below 1 and x is near that end;
- Temme's uniform expansion, near the mean of a distribution that is nearly normal;
- elsewhere a continued fraction, in the form that DiDonato and Morris gave it (ACM TOMS 18, 1992).

They work in float64, and stop sooner for a float32 result. Derivatives come from running them on jets.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from symgraph.dtype import BOOL, FLOAT32, FLOAT64, DType
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, call, const, where
from symgraph.kernel.functions.elementary import fused
from symgraph.kernel.functions.gamma import ROOT_TWO_PI, binet, rising_excess
from symgraph.kernel.functions.jets import Jet, LocalJet, either, keys
from symgraph.kernel.functions.precise import Precise, precise_exp, precise_log
from symgraph.kernel.functions.stepwise import Stepwise

_Number: TypeAlias = Jet | float

_TOLERANCES = {FLOAT32: 2.0**-28, FLOAT64: 2.0**-55}
_MOST_STEPS = 500  # no argument is known to take a third of them
_SERIES_END = 1.5  # for x, or for x (b + 1). Further out the series cancels, and further in the fraction is slow.
_NEARLY_NORMAL = 1000  # for a, or for a b / (a + b)
_CENTRE = 3  # in standard deviations


class _Tails(NamedTuple):
    lower: Jet
    upper: Expr  # its derivatives are those of `lower`, negated

    @staticmethod
    def of(tail: Jet, is_lower: Expr) -> _Tails:
        return _Tails(either(is_lower, tail, 1 - tail), where(is_lower, 1 - tail.value, tail.value))

    def swapped_where(self, condition: Expr) -> _Tails:
        other = (-self.lower).with_value(self.upper)
        return _Tails(either(condition, other, self.lower), where(condition, self.lower.value, self.upper))


class _Solver:
    """Runs the methods, each in a block of its own, and holds the result. It starts as a lower tail of `edge`."""

    def __init__(self, k: Builder, dtype: DType, parameters: Sequence[Jet], edge: Expr) -> None:
        self.k = k
        self.tolerance = _TOLERANCES[dtype]
        self.keys = keys(*parameters)
        self.lower = self.local(Jet({key: edge * 0 if key else edge for key in self.keys}))
        self.upper = k.local(1 - edge)

    def local(self, first: Jet) -> LocalJet:
        return LocalJet(self.k, self.keys, first)

    def set(self, tails: _Tails) -> None:
        self.lower.set(tails.lower)
        self.upper.set(tails.upper)

    def result(self, order: int, upper: bool) -> Expr:
        return self.upper.get() if upper else self.lower.get().derivative(order)

    def add_until_settled(self, total: LocalJet, change: Jet) -> None:
        new = total.get() + change
        total.set(new)
        moves = const(False, BOOL)
        for key in self.keys:
            moves = moves | (abs(change.part(key)) > abs(new.part(key)) * self.tolerance)
        self.k.break_if(~moves)

    def series(self, a: Jet, front: Jet, log_front: Expr, ratio: Callable[[Expr], Jet]) -> _Tails:
        """front (1 + a sum(t[n] / (a + n))), where t[n] = t[n - 1] ratio(n) / n."""
        term = self.local(a.constant(1))
        total = self.local(a.constant(0))
        with self.k.loop(1, _MOST_STEPS) as counter:
            n = counter.cast(FLOAT64)
            new = term.get() * (ratio(n) * (1 / n))
            term.set(new)
            self.add_until_settled(total, new / (a + n))
        rest = front * a * total.get()
        return _Tails(front + rest, -call("expm1", log_front) - rest.value)

    def fraction(self, first: Jet, terms: Callable[[Expr], tuple[Jet, Jet]]) -> Jet:
        """1 / (first + p[1] / (q[1] + p[2] / ...)), for `terms` that gives p[n] and q[n].

        Steed's method sums the differences of the convergents, so rounding errors do not pile up as in a product.
        """
        start = 1 / first
        ratio = self.local(start)
        change = self.local(start)
        total = self.local(start)
        with self.k.loop(1, _MOST_STEPS) as counter:
            p, q = terms(counter.cast(FLOAT64))
            last = ratio.get()
            new_ratio = 1 / p.fma(last, q)
            new_change = -(p * last * change.get()) * new_ratio
            ratio.set(new_ratio)
            change.set(new_change)
            self.add_until_settled(total, new_change)
        return total.get()


def _fraction_terms(a: Jet, shortfall: Jet, n: Expr, b_x: Jet, c_x: Jet, y: Expr) -> tuple[Jet, Jet]:
    """For the lower tail, given a - (a + b) x, (b - n) x, (a + b + n - 1) x and 1 - x."""
    inverse = 1 / (a + (n + n - 1))
    shared = b_x * inverse * n
    above = shared * ((a + (n - 1)) * inverse) * c_x
    below = ((a + n) / (a + (n + n + 1))).fma(shortfall + (n * (y + 1) + 1), shared + n)
    return above, below


def _is_central(size: Jet, shortfall: Jet) -> Expr:
    return (size.value > _NEARLY_NORMAL) & (abs(shortfall.value) < call("sqrt", size.value) * _CENTRE)


@cache
def _temme_series() -> list[list[float]]:
    """The powers of w in w / v, where v dv = w (1 + q v) (1 - p v) dw. Each is a polynomial in q - p."""
    skew = np.polynomial.Polynomial([0, 1])
    zero = skew * 0
    v = [zero, zero + 1]
    square = [zero, zero, zero + 1]
    inverse = [zero + 1]
    for n in range(2, 13):
        square.append((skew * v[n - 1] - (1 - skew**2) / 4 * square[n - 1]) * (2 / (n + 1)))
        v.append((square[n + 1] - sum(map(operator.mul, v[2:], v[:1:-1]), zero)) / 2)
        inverse.append(-sum(map(operator.mul, v[2:], inverse[::-1]), zero))
    return [term.coef.astype(float).tolist() for term in inverse]


def _temme_term(n: int, skew: _Number) -> _Number:
    """Those of odd n are odd in the skew, and the others even."""
    coefficients = _temme_series()[n]
    if not isinstance(skew, Jet):
        return math.fsum([coefficient * skew**k for k, coefficient in enumerate(coefficients)])
    even = (skew * skew).polynomial(coefficients[n % 2 :: 2])
    return even * skew if n % 2 else even


def _central(size: Jet, shortfall: Jet, p: _Number, q: _Number) -> _Tails:
    """The mean is p, or 1 - q, and x = p + p q v. In a variable w the density is exp(-size w**2 / 2) w / v."""
    v = -shortfall / size
    logarithm = [2 / n for n in range(3, 18)]
    stretch = (v * p).polynomial(logarithm) * (p * p) - (v * -q).polynomial(logarithm) * (q * q)
    w = v * v.fma(stretch, 1).sqrt()
    # Integration by parts leaves erfc, and the density times a polynomial.
    inverse = 1 / size
    parts = [_temme_term(n, q - p) for n in range(1, len(_temme_series()))]
    for n in reversed(range(len(parts) - 2)):
        parts[n] = (inverse * (n + 2)).fma(parts[n + 2], parts[n])
    root = size.sqrt()
    z = w * root
    density = (z * z * -0.5).exp() * (1 / ROOT_TWO_PI)
    series = w.constant(0)
    for part in reversed(parts):
        series = series.fma(w, part)
    rest = density * series / (root * inverse.fma(parts[1], 1))
    tail = call("ndtr", -abs(z.value))
    is_lower = z.value < 0
    normal = z.through(where(is_lower, tail, 1 - tail), density.value, -z.value * density.value)
    return _Tails(normal - rest, where(is_lower, 1 - tail, tail) + rest.value)


class _Poisson(NamedTuple):
    """z**a exp(-z) / gamma(a + 1) is exp(exponent) / sqrt(2 pi (a + 1))."""

    exponent: Precise
    log_ratio: Precise  # of z to a + 1
    logarithm: Jet  # of the whole, at a fixed z. Only its derivatives are right.


def _log_factorial_slopes(a: Jet, log_ratio: Expr) -> Jet:
    """The derivatives of a log(z) - log(gamma(a + 1)), given the logarithm of z over a + 1 as that is rounded."""
    m = a + 1
    t = 1 / m.value
    lost = Precise.sum(a.value, const(1, FLOAT64)).low
    return a.through(t, log_ratio + t * (1 - lost), -t - t * t) - m.log() * 0.5 - binet(m)


def _poisson(a: Jet, z: Precise) -> _Poisson:
    m = a.value + 1
    ratio = z.high / m
    lost = (fused(-ratio, m, z.high) + z.low) / z.high
    log_ratio = precise_log(ratio).plus(Precise.of(where(abs(lost) < 1e-9, lost, 0)))  # more only for a subnormal ratio
    exponent = log_ratio.times(a.value).plus(Precise.sum(m, -z.high)).plus(Precise.sum(-z.low, -binet(Jet.of(m)).value))
    return _Poisson(exponent, log_ratio, _log_factorial_slopes(a, log_ratio.high))


def _exponential(exponent: Precise) -> Expr:
    """An exponent that overflowed has become NaN."""
    return where(exponent.high > -math.inf, precise_exp(exponent), 0)


def _variables(directions: str, **values: Expr) -> list[Jet]:
    return [Jet.variable(x.cast(FLOAT64), [name == own for name in directions]) for own, x in values.items()]


# The gamma distribution


def _gamma_edges(a: Expr, x: Expr) -> tuple[Expr, Expr]:
    """Whether a point is inside the domain, and the lower tail if not."""
    inside = (a >= 0) & (a < math.inf) & (x > 0) & (x < math.inf)
    defined = (a >= 0) & (x >= 0) & a.ne(x)
    return inside, where(defined, (x > a).cast(FLOAT64), math.nan)


def _incomplete_gamma(directions: str, upper: bool, k: Builder, shape: Expr, point: Expr) -> Expr:
    [a] = _variables(directions, a=shape)
    x = point.cast(FLOAT64)
    inside, edge = _gamma_edges(a.value, x)
    solver = _Solver(k, point.dtype, [a], edge)
    shortfall = (a - x).kept(k)
    small = k.keep((a.value < 1) & (x < _SERIES_END))
    central = k.keep(_is_central(a, shortfall))
    with k.when(inside & small):
        log_factorial = rising_excess(a.constant(1), a) + a * a.log1p()
        log_front = a * call("log", x) - log_factorial
        front = log_front.exponential(call("pow", x, a.value) * call("exp", -log_factorial.value))
        solver.set(solver.series(a, front, log_front.value, lambda n: Jet.of(-x)))
    with k.when(inside & central):
        solver.set(_central(a, shortfall, 0.0, 1.0))
    with k.when(inside & ~small & ~central):
        is_lower = k.keep(shortfall.value > -0.5)

        def terms(n: Expr) -> tuple[Jet, Jet]:
            above, below = _fraction_terms(a, shortfall, n, Jet.of(x), Jet.of(x), const(1, FLOAT64))
            return either(is_lower, above, (a - n) * n), either(is_lower, below, -shortfall + (n + n + 1))

        fraction = solver.fraction(either(is_lower, a / (a + 1) * (shortfall + 1), 1 - shortfall), terms)
        poisson = _poisson(a, Precise.of(x))
        front = poisson.logarithm.exponential(1 / (call("sqrt", a.value + 1) * ROOT_TWO_PI))
        solver.set(_Tails.of(front * (a * fraction) * _exponential(poisson.exponent), is_lower))
    return solver.result(len(directions), upper).cast(point.dtype)


def _density_at_end(a: Expr, if_one: Expr | float) -> Expr:
    return where(a < 1, math.inf, where(a.eq(1), if_one, const(0, FLOAT64)))


def gamma_density(shape: Expr, point: Expr) -> Expr:
    a = shape.cast(FLOAT64)
    x = point.cast(FLOAT64)
    poisson = _poisson(Jet.of(a), Precise.of(x))
    # Dividing by x inside the exponential saves a density whose product with x would underflow.
    size = _exponential(poisson.exponent.plus(poisson.log_ratio.negated()))
    density = size * (a / (a + 1) / (call("sqrt", a + 1) * ROOT_TWO_PI))
    inside, edge = _gamma_edges(a, x)
    return where(inside, density, edge * 0 + where(x.eq(0), _density_at_end(a, 1), 0)).cast(point.dtype)


# The beta distribution


def _beta_edges(a: Expr, b: Expr, x: Expr) -> tuple[Expr, Expr]:
    """Whether a point is inside the domain, and the lower tail if not."""
    proper = (a > 0) & (b > 0) & (a < math.inf) & (b < math.inf)
    defined = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & (proper | a.ne(b))
    # A parameter of 0 or infinity puts everything at one end.
    is_past = x.eq(1) | ((x > 0) & (a < b))
    return proper & (x > 0) & (x < 1), where(defined, is_past.cast(FLOAT64), math.nan)


class _Binomial(NamedTuple):
    """x**a (1 - x)**b / B(a, b) is `factor` times exp(exponent)."""

    exponent: Precise
    factor: Jet
    log_ratios: Precise  # of x (1 - x) to the product of (a + 1) / (a + b + 1) and (b + 1) / (a + b + 1)


def _binomial(a: Jet, b: Jet, x: Expr) -> _Binomial:
    c = a + b
    m = c.value + 1
    first = _poisson(a, Precise.product(x, m))
    second = _poisson(b, Precise.ordered_sum(const(1, FLOAT64), -x).times(m))
    exponent = first.exponent.plus(second.exponent).plus(Precise.of(binet(Jet.of(m)).value))
    logarithm = first.logarithm + second.logarithm - _log_factorial_slopes(c, -Precise.sum(a.value, b.value).low / m)
    root = call("sqrt", m / (a.value + 1) / (b.value + 1)) * (1 / ROOT_TWO_PI)
    return _Binomial(exponent, logarithm.exponential(root) * _harmonic(a, b), first.log_ratio.plus(second.log_ratio))


def _harmonic(a: Jet, b: Jet) -> Jet:
    """a b / (a + b), in a form whose derivatives do not cancel."""
    small = either(a.value < b.value, a, b)
    large = either(a.value < b.value, b, a)
    return small / (small / large + 1)


def _beta_series(solver: _Solver, a: Jet, b: Jet, x: Expr) -> _Tails:
    scaled = ((a + b + 1) * x).kept(solver.k)
    rest = rising_excess(b + 1, a) - rising_excess(a.constant(1), a) - a * a.log1p()
    log_scaled = (a + b + 1).log().with_value(call("log", scaled.value))
    log_front = a * log_scaled + rest - (a / b).log1p()
    size = call("pow", scaled.value, a.value) * call("exp", rest.value) * (b.value / (a.value + b.value))
    return solver.series(a, log_front.exponential(size), log_front.value, lambda n: (-b + n) * x)


def _incomplete_beta(directions: str, upper: bool, k: Builder, first: Expr, second: Expr, point: Expr) -> Expr:
    a, b = _variables(directions, a=first, b=second)
    x = point.cast(FLOAT64)
    y = 1 - x
    inside, edge = _beta_edges(a.value, b.value, x)
    solver = _Solver(k, point.dtype, [a, b], edge)
    total = Precise.sum(a.value, b.value)
    shortfall = (a * y - b * x).with_value(fused(-total.high, x, a.value) - total.low * x).kept(k)
    size = _harmonic(a, b).kept(k)
    central = k.keep(_is_central(size, shortfall))
    near_one = x > 0.5
    near_end = where(near_one, y * (a.value + 1), x * (b.value + 1)) < _SERIES_END
    small = k.keep(near_end & (where(near_one, b.value, a.value) < 1))
    # The series and the fraction give a lower tail. The upper is that of the mirror image.
    mirrored = k.keep(where(small, near_one, shortfall.value < 0))
    p = either(mirrored, b, a).kept(k)
    q = either(mirrored, a, b).kept(k)
    near = k.keep(where(mirrored, y, x))
    far = k.keep(where(mirrored, x, y))
    with k.when(inside & small):
        solver.set(_beta_series(solver, p, q, near).swapped_where(mirrored))
    with k.when(inside & central):
        solver.set(_central(size, shortfall, size / b, size / a))
    with k.when(inside & ~small & ~central):
        lead = either(mirrored, -shortfall, shortfall).kept(k)
        fraction = solver.fraction(
            p / (p + 1) * (lead + 1),
            lambda n: _fraction_terms(p, lead, n, (q - n) * near, (p + q + (n - 1)) * near, far),
        )
        binomial = _binomial(a, b, x)
        solver.set(_Tails.of(binomial.factor * fraction * _exponential(binomial.exponent), ~mirrored))
    return solver.result(len(directions), upper).cast(point.dtype)


def beta_density(first: Expr, second: Expr, point: Expr) -> Expr:
    a, b, x = [value.cast(FLOAT64) for value in (first, second, point)]
    binomial = _binomial(Jet.of(a), Jet.of(b), x)
    size = _exponential(binomial.exponent.plus(binomial.log_ratios.negated()))
    m = a + b + 1
    density = size * (binomial.factor.value * (m / (a + 1)) * (m / (b + 1)))
    inside, edge = _beta_edges(a, b, x)
    proper, _ = _beta_edges(a, b, const(0.5, FLOAT64))
    at_end = where(x.eq(0), _density_at_end(a, b), where(x.eq(1), _density_at_end(b, a), 0))
    return where(inside, density, edge * 0 + where(proper, at_end, 0)).cast(point.dtype)


def incomplete_gamma(directions: str = "", upper: bool = False) -> Stepwise:
    """A tail, or the lower one's derivative by each of the `directions`, such as "aa"."""
    return Stepwise(partial(_incomplete_gamma, directions, upper))


def incomplete_beta(directions: str = "", upper: bool = False) -> Stepwise:
    """Likewise, by "a" and "b"."""
    return Stepwise(partial(_incomplete_beta, directions, upper))
