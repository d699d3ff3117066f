"""The hyperbolic functions and their inverses."""

from __future__ import annotations

import math

from symgraph.kernel.expr import Expr, call, fma, where
from symgraph.kernel.functions.elementary import FORMATS, clamp, exponent_shift, log1p_doubled, split_exp

_LARGE = 2.0**30  # beside its square, 1 does not count


def _sixteenth_of_exp(x: Expr) -> tuple[Expr, Expr]:
    """`split_exp` for exp(|x|) / 16, which is finite wherever half of the exponential is."""
    limit = (FORMATS[x.dtype].bias + 3) * math.log(2)
    return split_exp(clamp(abs(x), None, limit), exponent_shift(x.dtype, -4))


def cosh(x: Expr) -> Expr:
    p, m = _sixteenth_of_exp(x)
    part = fma(m, p, p)
    return fma(part, 8, (1 / 32) / part)


def sinh(x: Expr) -> Expr:
    """Half of t + t / (t + 1), for t = expm1(|x|)."""
    p, m = _sixteenth_of_exp(x)
    part = fma(m, p, p - 1 / 16)
    size = fma(part, 8, part / fma(part, 2, 1 / 8))
    return where(abs(x) < 1e-10, x, call("copysign", size, x))


def tanh(x: Expr) -> Expr:
    a = abs(x)
    p, m = split_exp(clamp(a + a, None, 44.0), exponent_shift(x.dtype, 0))
    t = fma(m, p, p - 1)
    return call("copysign", t / (t + 2), x)


def asinh(x: Expr) -> Expr:
    a = abs(x)
    large = a > _LARGE
    excess = where(large, a - 1, fma(a, a / (call("sqrt", fma(a, a, 1)) + 1), a))
    return where(a < math.inf, call("copysign", log1p_doubled(excess, large), x), x)


def acosh(x: Expr) -> Expr:
    t = x - 1
    large = x > _LARGE
    excess = where(large, t, t + call("sqrt", fma(t, t, t + t)))
    return where(x < 1, math.nan, where(x < math.inf, log1p_doubled(excess, large), x))


def atanh(x: Expr) -> Expr:
    a = abs(x)
    size = log1p_doubled((a + a) / (1 - a)) * 0.5
    return call("copysign", where(a < 1, size, where(a.eq(1), a * math.inf, math.nan)), x)
