"""The Bessel functions J and I, of any real order v. They work in float64, by three methods:

- the power series in twice the precision, where v and x are small;
- Debye's expansions (DLMF 10.19 and 10.41), where they are large, and for J not close to each other;
- for J in between, the recurrence from orders at which those expansions hold, in its stable direction.

A negative order adds a multiple of the second solution, Y or K.
"""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache, partial
from typing import NamedTuple

from symgraph.dtype import FLOAT64
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, call, const, fma, where
from symgraph.kernel.functions.elementary import fused, horner
from symgraph.kernel.functions.gamma import ROOT_TWO_PI, is_whole
from symgraph.kernel.functions.precise import Precise
from symgraph.kernel.functions.stepwise import Stepwise
from symgraph.kernel.functions.trigonometry import sin_pi

_LARGE = 36  # from here on Debye's terms fall below a rounding error, and up to here the series cancels 16 digits
_DEBYE_TERMS = 14
_SERIES_TERMS = 200
_WIDTH = 12  # of the zone between J's two expansions, on either side of x, in cube roots of x
_LARGEST_STEPPED = 2.0**36  # beyond it, that zone has one shape to within the effect of rounding x
_MOST_STEPS = 2**17


class _Solutions(NamedTuple):
    """For an order that is not negative: J and -Y, or I and 2 K / pi."""

    first: Expr
    second: Expr


def _one() -> Expr:
    return const(1, FLOAT64)


def _quotient(a: Precise, b: Precise) -> Precise:
    high = a.high / b.high
    return Precise.ordered_sum(high, fma(-high, b.low, fused(-high, b.high, a.high) + a.low) / b.high)


def _series(k: Builder, is_modified: bool, v: Expr, x: Expr) -> Expr:
    """For any order but a negative integer."""
    factor = x * (0.25 if is_modified else -0.25)
    term_high, term_low, total_high, total_low = [k.local(const(start, FLOAT64)) for start in (1, 0, 1, 0)]
    with k.loop(1, _SERIES_TERMS) as counter:
        n = counter.cast(FLOAT64)
        above = Precise(term_high.get(), term_low.get()).times(x).times(factor)
        term = _quotient(above, Precise.sum(v, n).times(n))
        total = Precise(total_high.get(), total_low.get()).plus(term)
        term_high.set(term.high)
        term_low.set(term.low)
        total_high.set(total.high)
        total_low.set(total.low)
        k.break_if((abs(term.high) < abs(total.high) * 2.0**-56) & (v + n > 0))  # near a pole, terms grow again
    root = call("pow", x, v * 0.5)  # the whole power could overflow before the result does
    return total_high.get() * call("exp2", -v) / call("gamma", v + 1) * root * root


@cache
def _debye_polynomials() -> list[list[float]]:
    """U_k(p) / p**k for each k, in powers of p * p."""
    rows = [[Fraction(1)]]
    for k in range(_DEBYE_TERMS - 1):
        new = [Fraction(0)] * (k + 2)
        for j, coefficient in enumerate(rows[-1]):
            power = k + 2 * j
            new[j] += coefficient * (Fraction(power, 2) + Fraction(1, 8 * (power + 1)))
            new[j + 1] -= coefficient * (Fraction(power, 2) + Fraction(5, 8 * (power + 3)))
        rows.append(new)
    return [list(map(float, row)) for row in rows]


def _debye_sums(v: Expr, w: Expr, sign: Expr) -> tuple[Expr, Expr]:
    """The even and the odd terms. With a `sign` of -1, w is the size of an imaginary root."""
    t = 1 / w
    p = v * t
    square = p * p * sign
    step = t * t * sign
    sums = [const(0, FLOAT64)] * 2
    for k, row in reversed(list(enumerate(_debye_polynomials()))):
        sums[k % 2] = fma(sums[k % 2], step, horner(square, row))
    return sums[0], sums[1] * t


def _monotonic(w: Expr, exponent: Expr, even: Expr, odd: Expr) -> _Solutions:
    scale = 1 / (call("sqrt", w) * ROOT_TWO_PI)
    rising = call("exp", exponent * 0.5)  # the whole exponential would overflow before the result does
    falling = 1 / rising
    return _Solutions((even + odd) * scale * rising * rising, (even - odd) * 2 * scale * falling * falling)


def _oscillating(v: Expr, x: Expr, w: Expr, even: Expr, odd: Expr) -> _Solutions:
    """The phase is w - v atan(w / v) - pi / 4. Where x is most of that, it must not be rounded."""
    is_far = w > v
    angle = call("atan", where(is_far, v / w, w / v))
    rest = where(is_far, v * (angle - v / (x + w)), w - v * angle)
    half_turns = rest * (1 / math.pi) - where(is_far, v * 0.5 - call("rint", v * 0.25) * 2, 0) - 0.25
    whole = where(is_far, x, 0)
    sine = call("sin", whole) * sin_pi(half_turns, 1) + call("cos", whole) * sin_pi(half_turns)
    cosine = call("cos", whole) * sin_pi(half_turns, 1) - call("sin", whole) * sin_pi(half_turns)
    scale = math.sqrt(2 / math.pi) / call("sqrt", w)
    return _Solutions((even * cosine + odd * sine) * scale, (odd * cosine - even * sine) * scale)


def _large_modified(v: Expr, x: Expr) -> _Solutions:
    w = call("hypot", v, x)
    return _monotonic(w, w - v * call("asinh", v / x), *_debye_sums(v, w, _one()))


def _away_from_turn(k: Builder, v: Expr, x: Expr) -> _Solutions:
    w = k.keep(call("sqrt", abs(v - x)) * call("sqrt", v * 0.5 + x * 0.5) * math.sqrt(2))
    even, odd = map(k.keep, _debye_sums(v, w, where(v > x, _one(), -1)))
    first, second = map(k.local, _monotonic(w, w - v * call("log1p", (v - x + w) / x), even, odd))
    with k.when(v < x):
        waves = _oscillating(v, x, w, even, odd)
        first.set(waves.first)
        second.set(waves.second)
    return _Solutions(first.get(), second.get())


def _margin(x: Expr) -> Expr:
    """How far above x the order must be for Debye's expansion."""
    return call("cbrt", where(x < _LARGE, _LARGE, x)) * _WIDTH + 4


def _large_plain(k: Builder, v: Expr, x: Expr, needs_second: Expr) -> _Solutions:
    """J comes down from higher orders, and Y up from lower ones. One loop finds all four starts, to keep it short."""
    margin = k.keep(_margin(x))
    is_between = k.keep((v - x < margin) & (x - v < margin - 4) & (v >= 2))
    # There, J is Airy's function of (v - x) / cbrt(x), over cbrt(x). So smaller numbers can stand in for the largest.
    shrinks = is_between & (x > _LARGEST_STEPPED)
    ratio = k.keep(where(shrinks, call("cbrt", _LARGEST_STEPPED / x), 1))
    v = k.keep(where(shrinks, (v - x) * ratio + _LARGEST_STEPPED, v))
    x = k.keep(where(shrinks, _LARGEST_STEPPED, x))
    down = k.keep(call("ceil", x - v + margin * ratio))
    up = call("ceil", v - x + margin * ratio)
    up = k.keep(where(up > v - 1, call("floor", v - 1), up))

    first, second, before = [k.local(const(0, FLOAT64)) for _ in range(3)]
    with k.loop(0, 4) as counter:
        is_second = counter >= 2
        direction = k.keep(where(is_second, _one(), -1))
        steps = k.keep(where(is_between, where(is_second, up, down), 0))
        is_start = (counter & 1).eq(1) | ~is_between
        found = _away_from_turn(k, v - direction * where(is_start, steps, steps + 1), x)
        latest = k.local(where(is_second, found.second, found.first))
        with k.when(is_start), k.loop(0, _MOST_STEPS) as taken:
            left = steps - taken.cast(FLOAT64)
            k.break_if(~(left > 0))
            here = latest.get()
            latest.set(fma((v - direction * left) * 2 / x, here, -before.get()))
            before.set(here)
        before.set(latest.get())
        first.set(where(is_second, first.get(), latest.get()))
        second.set(where(is_between, latest.get(), found.second))
        k.break_if(~is_between | (is_start & ~needs_second))
    return _Solutions(first.get() * ratio, second.get() * ratio)


def _bessel(is_modified: bool, k: Builder, order: Expr, point: Expr) -> Expr:
    signed = k.keep(order.cast(FLOAT64))
    v = k.keep(abs(signed))
    x = k.keep(abs(point.cast(FLOAT64)))
    needs_second = k.keep((signed < 0) & ~is_whole(v))
    is_small = call("hypot", v, x) <= _LARGE if is_modified else (x <= _LARGE) & (v - x < _margin(x))
    is_small = k.keep(is_small)
    is_plain = k.keep((v < math.inf) & (x < math.inf) & (x > 0))

    at_zero = where(needs_second, call("copysign", math.inf, sin_pi(v)), v.eq(0).cast(FLOAT64))
    result = k.local(where(v.eq(v) & (x < math.inf), at_zero, math.nan))  # an infinite order gives 0, as in SciPy
    with k.when(is_plain & is_small):
        result.set(_series(k, is_modified, k.keep(where(needs_second, signed, v)), x))
    with k.when(is_plain & ~is_small):
        first, second = _large_modified(v, x) if is_modified else _large_plain(k, v, x, needs_second)
        kept = first if is_modified else first * sin_pi(v, 1)
        result.set(where(needs_second, fma(second, sin_pi(v), kept), first))

    is_odd = is_whole(v) & ~is_whole(v * 0.5)
    flips = point < 0 if is_modified else (point < 0).ne(signed < 0)
    value = where(is_odd & flips, -result.get(), result.get())
    return where((point < 0) & ~is_whole(v), math.nan, value).cast(point.dtype)


iv = Stepwise(partial(_bessel, True))
jv = Stepwise(partial(_bessel, False))
