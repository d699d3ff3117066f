"""The circular functions and their inverses."""

from __future__ import annotations

import math
from fractions import Fraction

from symgraph.dtype import FLOAT32, FLOAT64
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Expr, call, const, fma, where
from symgraph.kernel.functions import fitted
from symgraph.kernel.functions.elementary import FORMATS, by_width, economised, fused, pieces, polynomial
from symgraph.kernel.functions.stepwise import Stepwise, branch

_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472296")
# Three floats hold enough of pi for angles up to these. Beyond both, the C library has as many bits as an angle needs.
_LIMITS = {FLOAT32: 2.0**17, FLOAT64: 2.0**44}


def _reduced(x: Expr) -> tuple[Expr, Expr]:
    """r and the low bits of an integer n, for which x = r + n pi / 2."""
    form = FORMATS[x.dtype]
    shift = const(1.5 * 2.0**form.mantissa, x.dtype)  # adding it rounds to an integer, left in the low bits
    shifted = fma(x, 2 / math.pi, shift)
    for piece in pieces(_HALF_PI, x.dtype, 3):
        x = fused(shifted - shift, -piece, x)
    return x, shifted.bitcast(form.integer)


def _reduced_widely(k: Builder, x: Expr) -> tuple[Expr, Expr]:
    """The same, in float64 for a float32 that needs it."""
    if x.dtype is FLOAT64:
        return _reduced(x)
    parts = [k.local(part) for part in _reduced(x)]
    with k.when(abs(x) > _LIMITS[FLOAT32]):
        for part, wide, dtype in zip(
            parts, _reduced(x.cast(FLOAT64)), (FLOAT32, FORMATS[FLOAT32].integer), strict=True
        ):
            part.set(wide.cast(dtype))
    return parts[0].get(), parts[1].get()


def _sine_and_cosine(r: Expr) -> tuple[Expr, Expr]:
    """For |r| up to pi / 4."""
    z = r * r
    terms = by_width(r, 3, 6)
    odd = economised(tuple((-1) ** (k + 1) / math.factorial(2 * k + 3) for k in range(10)), 0.0, 0.62, terms)
    even = economised(tuple((-1) ** k / math.factorial(2 * k + 4) for k in range(10)), 0.0, 0.62, terms)
    return fma(r * z, polynomial(z, odd), r), fma(z, fma(z, polynomial(z, even), -0.5), 1)


def _is_odd(turns: Expr) -> Expr:
    return (turns << (turns.dtype.bits - 1)) < 0


def _quadrant(r: Expr, turns: Expr) -> Expr:
    """sin(r + turns * pi / 2)."""
    sine, cosine = _sine_and_cosine(r)
    value = where(_is_odd(turns), cosine, sine)
    sign = (turns & 2) << (turns.dtype.bits - 2)
    return (value.bitcast(turns.dtype) ^ sign).bitcast(r.dtype)


def _unless_huge(k: Builder, name: str, x: Expr, value: Expr) -> Expr:
    return branch(k, abs(x) > _LIMITS[FLOAT64], call(name, x), value)


@Stepwise
def sin(k: Builder, x: Expr) -> Expr:
    return _unless_huge(k, "sin", x, where(x.eq(0), x, _quadrant(*_reduced_widely(k, x))))


@Stepwise
def cos(k: Builder, x: Expr) -> Expr:
    r, turns = _reduced_widely(k, x)
    return _unless_huge(k, "cos", x, _quadrant(r, turns + 1))


@Stepwise
def tan(k: Builder, x: Expr) -> Expr:
    r, turns = _reduced_widely(k, x)
    sine, cosine = _sine_and_cosine(r)
    odd = _is_odd(turns)
    return _unless_huge(k, "tan", x, where(x.eq(0), x, where(odd, -cosine, sine) / where(odd, sine, cosine)))


def sin_pi(x: Expr, extra_turns: int = 0) -> Expr:
    """sin(pi x + extra_turns * pi / 2), which is exactly 0 where it should be."""
    x = x - call("rint", x * 0.5) * 2
    turns = call("rint", x * 2)
    return _quadrant((x - turns * 0.5) * math.pi, turns.cast(FORMATS[x.dtype].integer) + extra_turns)


# The inverses


def _plus_quarters(quarters: Expr, angle: Expr) -> Expr:
    """angle + quarters * pi / 2, for up to 2 of them."""
    high, low = pieces(_HALF_PI, angle.dtype)
    return fma(quarters, high, fma(quarters, low, angle))


def _small_atan(t: Expr) -> Expr:
    z = t * t
    return fma(t * z, polynomial(z, fitted.ATAN[t.dtype]), t)


def _first_octant(short: Expr, long: Expr) -> tuple[Expr, Expr]:
    """atan(short / long), as an angle and the quarter turns to add to it."""
    if short.dtype is FLOAT32:
        # Two zeros or two infinities have no ratio.
        return _small_atan(where(short.eq(long), where(long.eq(0), long, 1), short / long)), const(-0.0, FLOAT32)
    # The upper half is measured from the diagonal, which shortens the polynomial.
    upper = (short >= long * 0.5) & short.ne(0)
    scale = where(long > 1, const(0.5, FLOAT64), 1)  # against overflow
    ratio = where(upper, (short - long) * scale, short) / where(upper, fma(short, scale, long * scale), long)
    return _small_atan(where(short.eq(long), 0, ratio)), where(upper, const(0.5, FLOAT64), 0)


def atan(x: Expr) -> Expr:
    a = abs(x)
    if x.dtype is FLOAT32:
        steep = a > 1
        quarters = where(steep, const(1, x.dtype), 0)
        ratio = where(steep, -1 / a, a)
    else:
        steep = a > 2
        gentle = a < 0.5
        quarters = where(steep, 1, where(gentle, 0, const(0.5, x.dtype)))
        ratio = where(steep, -1, where(gentle, a, a - 1)) / where(steep, a, where(gentle, 1, a + 1))
    return call("copysign", _plus_quarters(quarters, _small_atan(ratio)), x)


def atan2(y: Expr, x: Expr) -> Expr:
    steep = abs(y) > abs(x)
    angle, quarters = _first_octant(where(steep, abs(x), abs(y)), where(steep, abs(y), abs(x)))
    side = call("copysign", 1, x)
    sense = where(steep, -side, side)
    return call("copysign", _plus_quarters(fma(quarters, sense, where(steep, 1, 1 - side)), angle * sense), y)


def _folded_asin(x: Expr) -> tuple[Expr, Expr]:
    """Whether |x| is over 1 / 2; and if so half of acos(|x|), else asin(|x|)."""
    outer = abs(x) > 0.5
    z = where(outer, fma(abs(x), -0.5, 0.5), x * x)
    t = where(outer, call("sqrt", z), abs(x))
    return outer, fma(t * z, polynomial(z, fitted.ASIN[x.dtype]), t)


def asin(x: Expr) -> Expr:
    outer, angle = _folded_asin(x)
    high, low = pieces(_HALF_PI, x.dtype)
    return call("copysign", where(outer, high + fma(angle, -2, low), angle), x)


def acos(x: Expr) -> Expr:
    outer, angle = _folded_asin(x)
    side = call("copysign", 1, x)
    return _plus_quarters(where(outer, 1 - side, 1), angle * where(outer, side + side, -side))
