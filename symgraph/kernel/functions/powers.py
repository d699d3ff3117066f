"""Powers of floats and of integers."""

from __future__ import annotations

import math

from symgraph.dtype import FLOAT32, FLOAT64
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, call, const, fma, where
from symgraph.kernel.functions import elementary, fitted
from symgraph.kernel.functions.elementary import clamp, polynomial
from symgraph.kernel.functions.precise import precise_exp, precise_log
from symgraph.kernel.functions.stepwise import Stepwise, branch

_HUGE = 2.0**70  # any float but 1 overflows or vanishes at this power


def _single_power(x: Expr, y: Expr) -> Expr:
    """In float64, with polynomials that are only as long as a float32 result needs."""
    e, f = [part.cast(FLOAT64) for part in elementary.split_float(x)]
    s = f / (f + 2)
    logarithm = fma(s, polynomial(s * s, fitted.LOG2_FOR_POWER[FLOAT32]), e)
    exponent = clamp(logarithm * y.cast(FLOAT64), -160, 160)
    shift = elementary.exponent_shift(FLOAT64, 0)
    shifted = exponent + shift
    r = exponent - (shifted - shift)
    return (fma(r, polynomial(r, fitted.EXP2_FOR_POWER[FLOAT32]), 1) * elementary.two_to_the(shifted)).cast(FLOAT32)


def _with_special_cases(x: Expr, y: Expr, size: Expr) -> Expr:
    """C's rules, given |x| ** y for an x that is finite and not 0."""
    whole = y.eq(call("rint", y))
    odd = whole & (y * 0.5).ne(call("rint", y * 0.5))
    extreme = where((abs(x) > 1) ^ (y > 0), const(0, x.dtype), math.inf)
    size = where(x.eq(0) | abs(x).eq(math.inf), extreme, where((x < 0) & ~whole, math.nan, size))
    signed = where(x.ne(x) | y.ne(y), math.nan, where(odd, call("copysign", size, x), size))
    return where(x.eq(1) | y.eq(0), 1, signed)


@Stepwise
def power(k: Builder, x: Expr, y: Expr) -> Expr:
    exponent = clamp(y, -_HUGE, _HUGE)
    if x.dtype is FLOAT32:
        size = _single_power(abs(x), exponent)
    else:
        size = precise_exp(precise_log(abs(x)).times(exponent))
    return branch(k, ~((x > 0) & (x < math.inf) & y.eq(y)), _with_special_cases(x, y, size), size)


def cbrt(x: Expr) -> Expr:
    """A step of Newton's method, on a residual that is not rounded, mends a guess made from the logarithm."""
    e, f = elementary.split_float(abs(x))
    third = call("rint", e * (1 / 3))
    shift = elementary.exponent_shift(x.dtype, 0)
    extra = fma(third, -3, e)
    reduced = (f + 1) * elementary.two_to_the(extra + shift)
    binomial = [math.prod((1 / 3 - j) / (j + 1) for j in range(k)) for k in range(30)]
    guess = polynomial(f, elementary.economised(tuple(binomial), -0.293, 0.415, elementary.by_width(x, 5, 10)))
    guess = guess * where(extra > 0, 2 ** (1 / 3), where(extra < 0, const(2 ** (-1 / 3), x.dtype), 1))
    square = guess * guess
    residual = fma(elementary.fused(guess, guess, -square), guess, elementary.fused(square, guess, -reduced))
    root = (guess - residual / (square * 3)) * elementary.two_to_the(third + shift)
    return where((abs(x) > 0) & (abs(x) < math.inf), call("copysign", root, x), x)


@Stepwise
def integer_power(k: Builder, base: Expr, exponent: Expr) -> Expr:
    """Wraps like repeated multiplication. A negative exponent gives the true value rounded towards zero."""
    result = k.local(const(1, base.dtype))
    square = k.local(base)
    left = k.local(where(exponent < 0, exponent & 1, exponent))
    with k.loop(0, base.dtype.bits):
        bits = left.get()
        factor = square.get()
        result.set(result.get() * where((bits & 1).ne(0), factor, 1))
        k.break_if(bits < 2)
        square.set(factor * factor)
        left.set(bits >> 1)
    return where((exponent < 0) & abs(base).ne(1), 0, result.get()) if base.dtype.is_signed else result.get()
