"""Quotients that are rounded down, and remainders."""

from __future__ import annotations

import math

from symgraph.dtype import FLOAT32, FLOAT64, INT64, UINT64
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, call, const, fma, where
from symgraph.kernel.functions.elementary import FORMATS, fused
from symgraph.kernel.functions.stepwise import Stepwise, branch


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


def _left_over(a: Expr, b: Expr) -> Expr:
    """The exact remainder of positive floats whose quotient has no more bits than a float does."""
    r = fused(-call("trunc", a / b), b, a)
    return where(r < 0, r + b, r)  # the quotient may have been rounded up


@Stepwise
def fmod(k: Builder, x: Expr, y: Expr) -> Expr:
    """While the quotient is too long, multiples of the divisor times a power of two are taken away."""
    form = FORMATS[x.dtype]
    reach = 2.0**form.mantissa
    b = abs(y)
    valid = (abs(x) < math.inf) & (b > 0)
    rest = k.local(abs(x))
    with k.when(valid & (abs(x) > b * reach)):
        normal = where(b < 1, b * reach, b).bitcast(form.integer)
        one = const(1, x.dtype).bitcast(form.integer)
        digits = k.keep(((normal & (2**form.mantissa - 1)) | one).bitcast(x.dtype) * (4 / reach))
        with k.loop(0, 64):
            a = rest.get()
            k.break_if(a <= b * reach)
            multiple = (a.bitcast(form.integer) & -(2**form.mantissa)).bitcast(x.dtype) * digits
            rest.set(_left_over(a, multiple))
    a = rest.get()
    return where(valid, call("copysign", where(a < b, a, _left_over(a, b)), x), math.nan)


# No vector unit divides integers, so these go through floats. A divisor that all lanes share is inverted once.


def _rounded_down(a: Expr, b: Expr) -> Expr:
    """The quotient of whole floats with three bits to spare, as an integer of the same size.

    With half a unit added to `a`, no quotient is whole, so the error of the reciprocal cannot carry one across.
    """
    form = FORMATS[a.dtype]
    inverse = 1 / b
    shift = const(1.5 * 2.0**form.mantissa, a.dtype)  # adding it rounds to an integer, left in the low bits
    shifted = fma(a, inverse, fma(abs(inverse), 0.5, -0.5)) + shift
    return shifted.bitcast(form.integer) - shift.bitcast(form.integer)


def _short_as_float(x: Expr) -> Expr:
    shift = const(1.5 * 2.0**52, FLOAT64)
    return (x.cast(INT64) + shift.bitcast(INT64)).bitcast(FLOAT64) - shift


def _long_quotient(a: Expr, b: Expr) -> Expr:
    """For any uint64s: the high bits and then the low, each from a reciprocal that errs downwards."""
    inverse = (1 - 2.0**-50) / b.cast(FLOAT64)

    def estimate(x: Expr, scale: float) -> Expr:
        return (call("floor", x.cast(FLOAT64) * (inverse * scale)) + 2.0**52).bitcast(UINT64)

    high = estimate(a, 2.0**-13) << 13
    rest = a - high * b
    low = estimate(rest, 1) & 0xFFFFFFFF
    return high + low + (rest - low * b >= b).cast(UINT64)


def _wide_quotient(k: Builder, a: Expr, b: Expr) -> Expr:
    if a.dtype.is_signed:
        spread = ((a + 2**48) | (b + 2**48)).cast(UINT64)
        negative = ((a ^ b) < 0) & a.ne(0)
        size = _long_quotient(abs(a).cast(UINT64) - negative.cast(UINT64), abs(b).cast(UINT64)).cast(INT64)
        long = where(negative, ~size, size)
    else:
        spread = a | b
        long = _long_quotient(a, b)
    short = _rounded_down(_short_as_float(a), _short_as_float(b)).cast(a.dtype)
    return branch(k, (spread >> 49).ne(0), long, short)


def _quotient(k: Builder, a: Expr, b: Expr) -> Expr:
    """It is arbitrary where b is 0."""
    if a.dtype.bits == 64:
        return _wide_quotient(k, a, b)
    dtype = FLOAT32 if a.dtype.bits < 32 else FLOAT64
    return _rounded_down(a.cast(dtype), b.cast(dtype)).cast(a.dtype)


@Stepwise
def vector_floordiv(k: Builder, a: Expr, b: Expr) -> Expr:
    return floordiv(a, b) if a.is_float else where(b.eq(0), 0, _quotient(k, a, b))


@Stepwise
def vector_mod(k: Builder, a: Expr, b: Expr) -> Expr:
    return mod(a, b) if a.is_float else where(b.eq(0), 0, a - _quotient(k, a, b) * b)
