"""Elementary functions as branch-free expressions, so that they vectorise.

The polynomials are Taylor series, or Chebyshev interpolants of them where a shorter one is enough.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from symgraph.dtype import FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64, DType
from symgraph.kernel import opcodes
from symgraph.kernel.expr import Expr, call, const, fma, where
from symgraph.kernel.functions.philox import philox
from symgraph.kernel.opcodes import Opcode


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
    log_terms: int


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
        log_terms=3,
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
        log_terms=7,
    ),
}


def by_width(x: Expr, single: int, double: int) -> int:
    """The count of terms or steps that suits the precision of `x`."""
    return {FLOAT32: single, FLOAT64: double}[x.dtype]


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """coefficients[0] + coefficients[1] * x + ..."""
    total = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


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


def _clamp(x: Expr, low: float | None, high: float) -> Expr:
    """Written so that NaN passes through, in one instruction for each bound."""
    x = where(x > high, high, x)
    return x if low is None else where(x < low, low, x)


def _shift(dtype: DType, extra: int) -> Expr:
    """Adding it rounds to an integer, and leaves that in the low bits with the exponent's bias and `extra` more."""
    form = FORMATS[dtype]
    return const(1.5 * 2.0**form.mantissa + form.bias + extra, dtype)


def _split_exp(x: Expr, shift: Expr) -> tuple[Expr, Expr]:
    """A power of two p and a small m for which exp(x) * 2**extra = p * (1 + m). The caller keeps p in range.

    `shift` is the `_shift` for `extra`.
    """
    form = FORMATS[x.dtype]
    shifted = fma(x, 1 / math.log(2), shift)
    n = shifted - shift
    r = fma(n, -form.ln2_low, fma(n, -form.ln2_high, x))
    series = tuple(1 / math.factorial(k + 2) for k in range(16))
    m = fma(r * r, polynomial(r, economised(series, -0.347, 0.347, form.exp_terms)), r)
    return (shifted.bitcast(form.integer) << form.mantissa).bitcast(x.dtype), m


def exp(x: Expr) -> Expr:
    """Computed 2**64 times nearer to 1, so that only the last product can overflow or become subnormal."""
    limit = FORMATS[x.dtype].exp_limit
    positive = x > 0
    shift = where(positive, _shift(x.dtype, -64), _shift(x.dtype, 64))
    p, m = _split_exp(_clamp(x, -limit, limit), shift)
    return fma(m, p, p) * where(positive, const(2.0**64, x.dtype), 2.0**-64)


def decay(x: Expr) -> Expr:
    """exp(x) for x <= 0, as in softmax and sigmoid, which takes fewer instructions."""
    limit = FORMATS[x.dtype].exp_limit
    p, m = _split_exp(where(x < -limit, -limit, x), _shift(x.dtype, 64))
    return fma(m, p, p) * 2.0**-64


def expm1(x: Expr) -> Expr:
    large = x > 40
    shift = where(large, _shift(x.dtype, -64), _shift(x.dtype, 0))
    p, m = _split_exp(_clamp(x, -50.0, FORMATS[x.dtype].exp_limit), shift)
    result = where(large, fma(m, p, p) * 2.0**64, fma(m, p, p - 1))
    return where(x.eq(0), x, result)  # which keeps the sign of a zero


def tanh(x: Expr) -> Expr:
    a = abs(x)
    p, m = _split_exp(_clamp(a + a, None, 44.0), _shift(x.dtype, 0))
    t = fma(m, p, p - 1)
    return call("copysign", t / (t + 2), x)


def log(x: Expr) -> Expr:
    form = FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - form.bias)
    pattern = where(subnormal, x * 2.0**form.mantissa, x).bitcast(form.integer)
    # Split x into 2**e * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    low = const(math.sqrt(0.5), x.dtype).bitcast(form.integer)
    one = const(1.0, x.dtype).bitcast(form.integer)
    moved = pattern + (one - low)
    f = ((moved & (2**form.mantissa - 1)) + low).bitcast(x.dtype) - 1
    biased = (moved.bitcast(form.unsigned) >> form.mantissa).bitcast(form.integer)
    # Put in the low bits of a power of two, the biased exponent becomes a float with no conversion.
    carrier = 2.0**form.mantissa
    excess = where(subnormal, const(carrier + form.bias + form.mantissa, x.dtype), carrier + form.bias)
    e = (biased | const(carrier, x.dtype).bitcast(form.integer)).bitcast(x.dtype) - excess
    # log(1 + f) = 2 atanh(s), arranged so that the large terms are exact.
    s = f / (f + 2)
    z = s * s
    half_square = f * f * 0.5
    series = tuple(2 / (2 * k + 3) for k in range(14))
    rest = z * polynomial(z, economised(series, 0.0, 0.0295, form.log_terms))
    result = fma(e, form.ln2_high, f - (half_square - fma(s, half_square + rest, e * form.ln2_low)))
    special = where(x.eq(0), const(-math.inf, x.dtype), where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, special)


def log1p(x: Expr) -> Expr:
    u = x + 1
    plain = call("log", u)
    corrected = plain + (x - (u - 1)) / u  # put back what rounding 1 + x lost
    return where(u.eq(1), x, where((u > 0) & (u < math.inf), corrected, plain))


def sigmoid(x: Expr) -> Expr:
    e = call("decay", -abs(x))
    return where(x < 0, e, 1) / (e + 1)


def sigmoid_slope(x: Expr) -> Expr:
    e = call("decay", -abs(x))
    return e / ((e + 1) * (e + 1))


def hypot(x: Expr, y: Expr) -> Expr:
    """Only the ratio of the sides is squared, so nothing overflows before the result does."""
    first_is_longer = abs(x) > abs(y)
    long = abs(where(first_is_longer, x, y))
    short = abs(where(first_is_longer, y, x))
    ratio = where(short.eq(long), 1, short / long)  # two zeros or two infinities have no ratio
    return where(long.eq(math.inf) | short.eq(math.inf), math.inf, long * call("sqrt", fma(ratio, ratio, 1)))


def softplus(x: Expr) -> Expr:
    return where(x > 0, x, 0) + call("log1p", call("decay", -abs(x)))


# A CPU uses these in place of its C library's, which take one element at a time. GPUs have their own.
VECTORISED: dict[Opcode, Callable[..., Expr]] = {
    opcodes.EXP: exp,
    opcodes.DECAY: decay,
    opcodes.EXPM1: expm1,
    opcodes.LOG: log,
    opcodes.LOG1P: log1p,
    opcodes.TANH: tanh,
}


def _safe_divisor(b: Expr) -> Expr:
    """Hardware division traps on 0, and on the most negative integer over -1."""
    traps = b.eq(0) | b.eq(-1) if b.dtype.is_signed else b.eq(0)
    return where(traps, 1, b)


def mod(a: Expr, b: Expr) -> Expr:
    """The remainder with the sign of `b`."""
    if a.is_float:
        r = call("fmod", a, b)
        return where(r.eq(0), call("copysign", r, b), where((r < 0) ^ (b < 0), r + b, r))
    r = call("rem", a, _safe_divisor(b))
    return where(r.ne(0) & ((r ^ b) < 0), r + b, r) if a.dtype.is_signed else r


def floordiv(a: Expr, b: Expr) -> Expr:
    """The quotient, rounded down."""
    if a.is_float:
        r = call("fmod", a, b)
        q = call("rint", (a - r) / b)
        q = where(r.ne(0) & ((r < 0) ^ (b < 0)), q - 1, q)
        return where(b.eq(0), a / b, where(q.eq(0), call("copysign", q, a / b), q))
    safe = _safe_divisor(b)
    q = call("quot", a, safe)
    if a.dtype.is_signed:
        q = where(b.eq(-1), -a, where((q * safe).ne(a) & ((a ^ b) < 0), q - 1, q))
    return where(b.eq(0), 0, q)


def integer_power(base: Expr, exponent: Expr) -> Expr:
    """Wraps like repeated multiplication. A negative exponent gives the true value rounded towards zero."""
    result = const(1, base.dtype)
    square = base
    value_bits = base.dtype.bits - 1 if base.dtype.is_signed else base.dtype.bits
    for bit in range(value_bits):
        result = where(((exponent >> bit) & 1).ne(0), result * square, result)
        square = square * square
    return where((exponent < 0) & abs(base).ne(1), 0, result) if base.dtype.is_signed else result


# No device has these as they are defined here.
PORTABLE: dict[Opcode, Callable[..., Expr]] = {
    opcodes.FLOORDIV: floordiv,
    opcodes.MOD: mod,
    opcodes.IPOW: integer_power,
    opcodes.DECAY: lambda x: call("exp", x),
    opcodes.PHILOX: philox,
}
