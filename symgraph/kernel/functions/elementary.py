"""Exponentials and logarithms as expressions, so that they vectorise, and the tools that other functions share.

The polynomials are Taylor series, or Chebyshev interpolants of them where a shorter one is enough. Those
of functions whose series converge slowly are in fitted.py.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np

from symgraph.dtype import FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64, DType
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, Scalar, call, const, fma, where
from symgraph.kernel.functions import fitted
from symgraph.kernel.functions.stepwise import Stepwise, branch

_LN2 = Fraction("0.6931471805599453094172321214581765680755")
_LN10 = Fraction("2.3025850929940456840179914546843642076011")


class Format(NamedTuple):
    """The layout of a float, and how many terms its functions need."""

    integer: DType  # of the same size
    unsigned: DType
    mantissa: int
    bias: int
    ln2_high: float  # ends in zeros, so that its product with an exponent is exact
    ln2_low: float
    exp_limit: float  # beyond it exp is 0 or infinite
    exp_terms: int


FORMATS = {
    FLOAT32: Format(
        integer=INT32,
        unsigned=UINT32,
        mantissa=23,
        bias=127,
        ln2_high=0.693359375,
        ln2_low=math.log(2) - 0.693359375,
        exp_limit=105.0,
        exp_terms=5,
    ),
    FLOAT64: Format(
        integer=INT64,
        unsigned=UINT64,
        mantissa=52,
        bias=1023,
        ln2_high=6.93147180369123816490e-01,
        ln2_low=1.90821492927058770002e-10,
        exp_limit=750.0,
        exp_terms=11,
    ),
}


def by_width(x: Expr, single: int, double: int) -> int:
    """The count of terms or steps that suits the precision of `x`."""
    return {FLOAT32: single, FLOAT64: double}[x.dtype]


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """coefficients[0] + coefficients[1] * x + ...

    A long one runs its small terms as two chains, odd and even, so that a processor need not wait for each step.
    """
    if len(coefficients) < 10:
        return horner(x, coefficients)
    square = x * x
    rest = fma(horner(square, coefficients[3::2]), x, horner(square, coefficients[2::2]))
    return fma(fma(rest, x, coefficients[1]), x, coefficients[0])


def horner(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def fused(a: Scalar, b: Scalar, c: Scalar) -> Expr:
    """a * b + c, for where it matters that the product is not rounded."""
    return call("fused", a, b, c)


@cache
def economised(series: tuple[float, ...], low: float, high: float, terms: int) -> tuple[float, ...]:
    """Shorten a power series on [low, high] by subtracting Chebyshev polynomials, which spreads the error evenly."""
    line = np.array([-(high + low), 2.0]) / (high - low)
    chebyshev = [np.ones(1), line]
    while len(chebyshev) < len(series):
        chebyshev.append(2 * np.convolve(line, chebyshev[-1]) - np.append(chebyshev[-2], [0, 0]))
    result = np.array(series)
    for degree in range(len(series) - 1, terms - 1, -1):
        result = (result - chebyshev[degree] * (result[degree] / chebyshev[degree][degree]))[:degree]
    return tuple(result.tolist())


def clamp(x: Expr, low: float | None, high: float) -> Expr:
    """Written so that NaN passes through, in one instruction for each bound."""
    x = where(x > high, high, x)
    return x if low is None else where(x < low, low, x)


def exponent_shift(dtype: DType, extra: int) -> Expr:
    """Adding it rounds to an integer, and leaves that in the low bits with the exponent's bias and `extra` more."""
    form = FORMATS[dtype]
    return const(1.5 * 2.0**form.mantissa + form.bias + extra, dtype)


def two_to_the(shifted: Expr) -> Expr:
    """2**(n + extra), for the sum of n and the `exponent_shift` for `extra`."""
    form = FORMATS[shifted.dtype]
    return (shifted.bitcast(form.integer) << form.mantissa).bitcast(shifted.dtype)


def exp_remainder(r: Expr) -> Expr:
    """(exp(r) - 1 - r) / r**2, for |r| up to log(2) / 2."""
    series = tuple(1 / math.factorial(k + 2) for k in range(16))
    return polynomial(r, economised(series, -0.347, 0.347, FORMATS[r.dtype].exp_terms))


def split_exp(x: Expr, shift: Expr) -> tuple[Expr, Expr]:
    """A power of two p and a small m for which exp(x) * 2**extra = p * (1 + m). The caller keeps p in range.

    `shift` is the `exponent_shift` for `extra`.
    """
    form = FORMATS[x.dtype]
    shifted = fma(x, 1 / math.log(2), shift)
    n = shifted - shift
    r = fma(n, -form.ln2_low, fma(n, -form.ln2_high, x))
    return two_to_the(shifted), fma(r * r, exp_remainder(r), r)


def headroom(x: Expr, limit: float) -> tuple[Expr, Expr]:
    """The shift that takes an exponential of x 2**64 times nearer to 1, and the factor that takes it back.

    Then only the last product can overflow or become subnormal.
    """
    positive = x > 0
    shift = where(positive, exponent_shift(x.dtype, -64), exponent_shift(x.dtype, 64))
    return shift, where(positive, 2.0**64, _scale_down(x, limit))


def _scale_down(x: Expr, limit: float) -> Expr:
    """2**-64, or 0 where the exponential is: a product that underflows is slow, and a masked softmax has many."""
    return where(x < -limit, const(0, x.dtype), 2.0**-64)


def exp(x: Expr) -> Expr:
    limit = FORMATS[x.dtype].exp_limit
    shift, factor = headroom(x, limit)
    p, m = split_exp(clamp(x, -limit, limit), shift)
    return fma(m, p, p) * factor


def exp2(x: Expr) -> Expr:
    limit = FORMATS[x.dtype].exp_limit * 1.44
    shift, factor = headroom(x, limit)
    x = clamp(x, -limit, limit)
    shifted = x + shift
    r = x - (shifted - shift)
    return fma(r, polynomial(r, fitted.EXP2[x.dtype]), 1) * two_to_the(shifted) * factor


def decay(x: Expr) -> Expr:
    """exp(x) for x <= 0, as in softmax and sigmoid, which takes fewer instructions."""
    limit = FORMATS[x.dtype].exp_limit
    p, m = split_exp(where(x < -limit, -limit, x), exponent_shift(x.dtype, 64))
    return fma(m, p, p) * _scale_down(x, limit)


def expm1(x: Expr) -> Expr:
    large = x > 40
    shift = where(large, exponent_shift(x.dtype, -64), exponent_shift(x.dtype, 0))
    p, m = split_exp(clamp(x, -50.0, FORMATS[x.dtype].exp_limit), shift)
    result = where(large, fma(m, p, p) * 2.0**64, fma(m, p, p - 1))
    return where(x.eq(0), x, result)  # which keeps the sign of a zero


def split_float(x: Expr) -> tuple[Expr, Expr]:
    """The e and f for which a positive x is 2**e * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)."""
    form = FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - form.bias)
    moved = _moved(where(subnormal, x * 2.0**form.mantissa, x))
    e = _exponent(moved, x.dtype)
    return where(subnormal, e - form.mantissa, e), _fraction(moved, x.dtype)


def _root_half(dtype: DType) -> Expr:
    return const(math.sqrt(0.5), dtype).bitcast(FORMATS[dtype].integer)


def _moved(x: Expr) -> Expr:
    """The bits of x, moved so that the exponent steps at sqrt(2) rather than at 2."""
    integer = FORMATS[x.dtype].integer
    return x.bitcast(integer) + (const(1.0, x.dtype).bitcast(integer) - _root_half(x.dtype))


def _fraction(moved: Expr, dtype: DType) -> Expr:
    return ((moved & ((1 << FORMATS[dtype].mantissa) - 1)) + _root_half(dtype)).bitcast(dtype) - 1


def _exponent(moved: Expr, dtype: DType) -> Expr:
    form = FORMATS[dtype]
    biased = (moved.bitcast(form.unsigned) >> form.mantissa).bitcast(form.integer)
    # Put in the low bits of a power of two, the biased exponent becomes a float with no conversion.
    carrier = 2.0**form.mantissa
    return (biased | const(carrier, dtype).bitcast(form.integer)).bitcast(dtype) - (carrier + form.bias)


def _log_shortfall(f: Expr, extra: Scalar) -> Expr:
    """f - log(1 + f) - extra. In float64 the logarithm is 2 atanh(s), arranged so that the large terms are exact."""
    if f.dtype is FLOAT32:
        return -fma(f * f, polynomial(f, fitted.LOG[FLOAT32]), extra)
    s = f / (f + 2)
    z = s * s
    half_square = f * f * 0.5
    series = tuple(2 / (2 * k + 3) for k in range(14))
    rest = fma(z, polynomial(z, economised(series, 0.0, 0.0295, 7)), half_square)
    return half_square - fma(s, rest, extra)


def _joined_log(e: Expr, f: Expr) -> Expr:
    if f.dtype is FLOAT32:  # whose log(2) happens to be good to 28 bits
        return fma(e, math.log(2), fma(f * f, polynomial(f, fitted.LOG[FLOAT32]), f))
    form = FORMATS[f.dtype]
    return fma(e, form.ln2_high, f - _log_shortfall(f, e * form.ln2_low))


def _log_at_edge(x: Expr) -> Expr:
    """What every logarithm gives for an x that is not positive and finite."""
    return where(x.eq(0), const(-math.inf, x.dtype), where(x < 0, math.nan, x))


def _is_positive(x: Expr) -> Expr:
    return (x > 0) & (x < math.inf)


def _split_any(k: Builder, x: Expr) -> tuple[Expr, Expr]:
    """Like `split_float`, but quicker for a normal x. Where the logarithm is not finite, e is what it should be."""
    form = FORMATS[x.dtype]
    moved = _moved(x)
    e = k.local(_exponent(moved, x.dtype))
    f = k.local(_fraction(moved, x.dtype))
    with k.when(~((x >= 2.0 ** (1 - form.bias)) & (x < math.inf))):
        moved = _moved(x * 2.0**form.mantissa)
        e.set(where(_is_positive(x), _exponent(moved, x.dtype) - form.mantissa, _log_at_edge(x)))
        f.set(_fraction(moved, x.dtype))
    return e.get(), f.get()


@Stepwise
def log(k: Builder, x: Expr) -> Expr:
    return _joined_log(*_split_any(k, x))


def pieces(number: Fraction, dtype: DType, count: int = 2) -> list[float]:
    """A number as a sum of floats."""
    found = []
    for _ in range(count):
        found.append(float(dtype.numpy.type(number)))
        number -= Fraction(found[-1])
    return found


def _log_in_base(f: Expr, log_of_e: Fraction, small: Scalar) -> Expr:
    """`small` plus the logarithm of 1 + f, with only one rounding that counts."""
    high, low = pieces(log_of_e, f.dtype)
    return fused(f, high, fma(_log_shortfall(f, -0.0), -high, fma(f, low, small)))


@Stepwise
def log2(k: Builder, x: Expr) -> Expr:
    e, f = _split_any(k, x)
    return e + _log_in_base(f, 1 / _LN2, -0.0)


@Stepwise
def log10(k: Builder, x: Expr) -> Expr:
    """It is exact for powers of ten."""
    e, f = _split_any(k, x)
    high = math.floor(_LN2 / _LN10 * 2**20) / Fraction(2**20)  # rounded down, so that an infinite e gives no NaN
    return fused(e, float(high), _log_in_base(f, 1 / _LN10, e * float(_LN2 / _LN10 - high)))


def log1p_doubled(x: Expr, doubled: Expr | None = None) -> Expr:
    """log(1 + x) for a finite x above -1, plus log(2) where `doubled` holds."""
    form = FORMATS[x.dtype]
    moved = _moved(x + 1)
    e = _exponent(moved, x.dtype)
    # 1 + x was rounded, so the fraction is taken from x itself, unless the 1 is too small to count.
    scale = ((2 * form.bias << form.mantissa) - (moved & -(2**form.mantissa))).bitcast(x.dtype)
    f = where(x < 2.0**60, fma(x, scale, scale - 1), _fraction(moved, x.dtype))
    return _joined_log(e if doubled is None else where(doubled, e + 1, e), f)


@Stepwise
def log1p(k: Builder, x: Expr) -> Expr:
    return branch(k, ~_is_positive(x + 1), _log_at_edge(x + 1), call("copysign", log1p_doubled(x), x))


def round_away(x: Expr) -> Expr:
    """Half itself would carry the largest float below it up to 1."""
    nearly_half = 0.5 - 2.0 ** -(FORMATS[x.dtype].mantissa + 2)
    return call("trunc", x + call("copysign", nearly_half, x))


def sigmoid(x: Expr) -> Expr:
    e = call("decay", -abs(x))
    return where(x < 0, e, 1) / (e + 1)


def sigmoid_slope(x: Expr) -> Expr:
    e = call("decay", -abs(x))
    return e / ((e + 1) * (e + 1))


def hypot(x: Expr, y: Expr) -> Expr:
    """Sides whose squares would overflow or vanish are scaled by a power of two."""
    bias = FORMATS[x.dtype].bias
    edge = 2.0 ** (bias * 3 // 8)
    step = 2.0 ** (bias * 3 // 4)
    size = abs(x) + abs(y)
    down = const(1 / step, x.dtype)
    scale = where(size > edge, down, where(size < 1 / edge, const(step, x.dtype), 1))
    back = where(size > edge, step, where(size < 1 / edge, down, 1))
    a = x * scale
    b = y * scale
    return where(abs(x).eq(math.inf) | abs(y).eq(math.inf), math.inf, call("sqrt", fma(a, a, b * b)) * back)


def softplus(x: Expr) -> Expr:
    return where(x > 0, x, 0) + call("log1p", call("decay", -abs(x)))
