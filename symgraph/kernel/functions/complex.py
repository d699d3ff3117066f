"""Functions of complex numbers, as branch-free expressions of their parts.

Branch cuts, signed zeros, infinities and NaNs are NumPy's, which for the transcendental functions are those of C99's
Annex G. Errors are small beside the result's magnitude, and nothing overflows or underflows before the result does.
The inverse functions follow Kahan, "Branch Cuts for Complex Elementary Functions".
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from symgraph.dtype import FLOAT32, FLOAT64
from symgraph.kernel import opcodes
from symgraph.kernel.expr import Expr, Scalar, call, const, fma, pair, where
from symgraph.kernel.opcodes import Opcode

MOST_MULTIPLIED = 100  # as in NumPy, a whole power below this is a product, and so is exact for small integers


class _Range(NamedTuple):
    """Powers of two that mark out a float's range."""

    epsilon: float
    safe: float  # a number between its reciprocal and it can be squared
    scale: float  # brings any other number there; its root is exact


_RANGES = {
    FLOAT32: _Range(epsilon=2.0**-24, safe=2.0**60, scale=2.0**90),
    FLOAT64: _Range(epsilon=2.0**-53, safe=2.0**500, scale=2.0**600),
}


def _is_infinite(x: Expr) -> Expr:
    return abs(x).eq(math.inf)


def _is_finite(x: Expr) -> Expr:
    return abs(x) < math.inf


def has_infinity(z: Expr) -> Expr:
    return _is_infinite(z.real) | _is_infinite(z.imag)


def _with_sign(x: Scalar, sign: Expr) -> Expr:
    return call("copysign", x, sign)


def _longer(z: Expr) -> Expr:
    """The magnitude of the larger part."""
    x = abs(z.real)
    y = abs(z.imag)
    return where(x > y, x, y)


def _by_size(size: Expr, huge: float, tiny: float, otherwise: float = 1) -> Expr:
    """One of three numbers, by whether the square of `size` would overflow, underflow or neither."""
    safe = _RANGES[size.dtype].safe
    return where(size > safe, huge, where(size < 1 / safe, tiny, const(otherwise, size.dtype)))


def _swapped(z: Expr) -> Expr:
    return pair(z.imag, z.real)


def conjugate(z: Expr) -> Expr:
    return pair(z.real, -z.imag) if z.dtype.is_complex else z


def scaled(z: Expr, factor: Scalar) -> Expr:
    """z times a real number."""
    return pair(z.real * factor, z.imag * factor)


def select(condition: Expr, a: Expr, b: Expr) -> Expr:
    return pair(where(condition, a.real, b.real), where(condition, a.imag, b.imag))


def by_parts(function: Callable[..., Expr]) -> Callable[..., Expr]:
    """The function of complex numbers that applies a real one to the real parts, and to the imaginary ones."""
    return lambda *args: pair(function(*[z.real for z in args]), function(*[z.imag for z in args]))


# Comparisons. The order is by the real parts and then by the imaginary ones, and a NaN in either has none.


def equal(a: Expr, b: Expr) -> Expr:
    return a.real.eq(b.real) & a.imag.eq(b.imag)


def _real_is_less(a: Expr, b: Expr) -> Expr:
    return (a.real < b.real) & a.imag.eq(a.imag) & b.imag.eq(b.imag)


def less(a: Expr, b: Expr) -> Expr:
    return _real_is_less(a, b) | (a.real.eq(b.real) & (a.imag < b.imag))


def at_most(a: Expr, b: Expr) -> Expr:
    return _real_is_less(a, b) | (a.real.eq(b.real) & (a.imag <= b.imag))


def _is_zero(z: Expr) -> Expr:
    return z.real.eq(0) & z.imag.eq(0)


# Arithmetic


def multiply(a: Expr, b: Expr) -> Expr:
    """With no `fma`, so that it commutes, and a number times its conjugate is real."""
    return pair(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def multiply_add(a: Expr, b: Expr, c: Expr) -> Expr:
    real = fma(-a.imag, b.imag, fma(a.real, b.real, c.real))
    imag = fma(a.imag, b.real, fma(a.real, b.imag, c.imag))
    return pair(real, imag)


def divide(a: Expr, b: Expr) -> Expr:
    """Smith's method, on operands that are moved away from the ends of the range."""
    up = _RANGES[a.dtype.part].epsilon ** -2
    a_size = _longer(a)
    b_size = _longer(b)
    restore = _by_size(a_size, 2, 1 / up) * _by_size(b_size, 0.5, up)
    a = scaled(a, _by_size(a_size, 0.5, up))
    b = scaled(b, _by_size(b_size, 0.5, up))

    # Where b's imaginary part is the larger, both operands are turned by a right angle.
    turned = abs(b.real) < abs(b.imag)
    a = select(turned, pair(a.imag, -a.real), a)
    b = select(turned, pair(b.imag, -b.real), b)
    ratio = b.imag / b.real
    by_zero = _is_zero(b)
    above = select(by_zero, a, pair(fma(a.imag, ratio, a.real), fma(-a.real, ratio, a.imag)))
    below = where(by_zero, 0, fma(b.imag, ratio, b.real))
    return scaled(pair(above.real / below, above.imag / below), restore)


def sign(z: Expr) -> Expr:
    """z / |z|, and 0 for 0. One infinite part gives the direction of its axis."""
    scale = _RANGES[z.dtype.part].scale
    size = _longer(z)
    w = scaled(z, _by_size(size, 0.5, scale))
    length = abs(w)
    unit = pair(w.real / length, w.imag / length)
    along_real = _is_infinite(z.real)
    along_imag = _is_infinite(z.imag)
    axis = pair(where(along_real, _with_sign(1, z.real), 0), where(along_imag, _with_sign(1, z.imag), 0))
    unit = select(along_real ^ along_imag, axis, unit)
    return select(_is_zero(z), const(0, z.dtype), unit)


def sqrt(z: Expr) -> Expr:
    scale = _RANGES[z.dtype.part].scale
    size = _longer(z)
    w = scaled(z, _by_size(size, 1 / scale, scale))
    length = call("sqrt", fma(w.real, w.real, w.imag * w.imag))
    long = call("sqrt", (abs(w.real) + length) * 0.5) * _by_size(size, scale**0.5, scale**-0.5)
    long = where(has_infinity(z), math.inf, long)
    y = abs(z.imag)
    short = where(y.eq(math.inf) | long.eq(0), y, y / (long + long))
    left = z.real < 0
    return pair(where(left, short, long), _with_sign(where(left, long, short), z.imag))


# Exponentials

_STEEP = 80.0  # beyond it, exp(x) is applied as two factors of exp(x / 2), since a sine may bring the product in range


def _direction(z: Expr) -> tuple[Expr, Expr]:
    """The cosine and sine of the imaginary part. With no angle, an infinite real part still counts."""
    is_lost = _is_infinite(z.real) & ~_is_finite(z.imag)
    return where(is_lost, 1, call("cos", z.imag)), call("sin", z.imag)


def exp(z: Expr) -> Expr:
    x, y = z.real, z.imag
    cosine, sine = _direction(z)
    steep = x > _STEEP
    first = call("exp", where(steep, x * 0.5, x))
    second = where(steep, first, 1)
    is_real = y.eq(0) | (x.eq(-math.inf) & ~_is_finite(y))
    return pair(first * cosine * second, where(is_real, _with_sign(0, y), first * sine * second))


def exp2(z: Expr) -> Expr:
    return exp(scaled(z, math.log(2)))


def expm1(z: Expr) -> Expr:
    """Near 0 the real part is expm1(x) cos(y) - sin(y)**2 / (1 + cos(y)), in which the ones have cancelled."""
    whole = exp(z)
    cosine, sine = _direction(z)
    near = fma(call("expm1", z.real), cosine, -(sine * sine / (cosine + 1)))
    return pair(where((abs(z.real) < 1) & (cosine > 0), near, whole.real - 1), whole.imag)


class _Hyperbolic(NamedTuple):
    """Of a real x: sinh(x) is `sinh * rest`, and cosh(x) is `cosh * rest`."""

    sinh: Expr
    cosh: Expr
    rest: Expr
    decay: Expr  # exp(-|x|) * rest


def _hyperbolic(x: Expr) -> _Hyperbolic:
    steep = abs(x) > _STEEP
    grown = call("expm1", where(steep, abs(x) * 0.5, abs(x)))
    decay = 1 / (grown + 1)
    sinh = where(steep, grown, fma(grown, decay, grown)) * 0.5
    return _Hyperbolic(_with_sign(sinh, x), sinh + decay, where(steep, grown, 1), decay)


def _product(a: Expr, b: Expr, rest: Expr) -> Expr:
    """a * b * rest for a positive `rest`, where a zero absorbs an infinity or a NaN."""
    return where(a.eq(0) | b.eq(0), _with_sign(0, a) * _with_sign(1, b), a * b * rest)


def sinh(z: Expr) -> Expr:
    x = _hyperbolic(z.real)
    cosine, sine = _direction(z)
    return pair(_product(x.sinh, cosine, x.rest), _product(abs(x.cosh), sine, x.rest))


def cosh(z: Expr) -> Expr:
    x = _hyperbolic(z.real)
    cosine, sine = _direction(z)
    return pair(x.cosh * cosine * x.rest, _product(x.sinh, sine, x.rest))


def tanh(z: Expr) -> Expr:
    x = _hyperbolic(z.real)
    cosine, sine = _direction(z)
    below = fma(x.sinh, x.sinh, cosine * cosine)
    near = pair(x.sinh * x.cosh / below, sine * cosine / below)
    decay = x.decay / x.rest
    far = pair(_with_sign(1, z.real), sine * cosine * 4 * decay * decay)
    is_infinite = _is_infinite(z.real)
    result = select(is_infinite | ((abs(z.real) > 20) & _is_finite(z.imag)), far, near)
    is_real = z.imag.eq(0) | (is_infinite & ~_is_finite(z.imag))
    return pair(where(z.real.eq(0), z.real, result.real), where(is_real, _with_sign(0, z.imag), result.imag))


def _turned(function: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """The function -i f(iz), for an odd f that commutes with conjugation."""
    return lambda z: _swapped(function(_swapped(z)))


def cos(z: Expr) -> Expr:
    return cosh(pair(-z.imag, z.real))


# Logarithms


def _log_magnitude(z: Expr, excess: Expr) -> Expr:
    """log |z|. `excess` is |z|**2 - 1, which must be accurate where it is small."""
    scale = _RANGES[z.dtype.part].scale
    size = _longer(z)
    w = scaled(z, _by_size(size, 1 / scale, scale))
    near = abs(excess) < 0.5
    square = where(near, excess + 1, fma(w.real, w.real, w.imag * w.imag))
    rounded_off = (excess - (square - 1)) / square
    rest = where(near, rounded_off * 0.5, _by_size(size, math.log(scale), -math.log(scale), otherwise=0))
    return where(has_infinity(z), math.inf, fma(call("log", square), 0.5, rest))


def log(z: Expr) -> Expr:
    long = _longer(z)
    short = where(abs(z.real) > abs(z.imag), z.imag, z.real)
    excess = fma(short, short, (long - 1) * (long + 1))
    return pair(_log_magnitude(z, excess), call("atan2", z.imag, z.real))


def log1p(z: Expr) -> Expr:
    x, y = z.real, z.imag
    excess = fma(y, y, x * (x + 2))
    return pair(_log_magnitude(pair(x + 1, y), excess), call("atan2", y, x + 1))


def _whole_power(z: Expr, n: Expr) -> Expr:
    """By squaring, for a whole float `n` that is not 0, and whose magnitude is less than `MOST_MULTIPLIED`."""
    count = where(abs(n) < MOST_MULTIPLIED, abs(n), 0).cast("int32")
    result = square = z
    for bit in range(1, MOST_MULTIPLIED.bit_length()):
        square = multiply(square, square)
        is_first = (count & (2**bit - 1)).eq(0)
        result = select((count & 2**bit).ne(0), select(is_first, square, multiply(result, square)), result)
    return select(n < 0, divide(const(1, z.dtype), result), result)


def power(z: Expr, w: Expr) -> Expr:
    is_whole = w.imag.eq(0) & w.real.eq(call("rint", w.real)) & (abs(w.real) < MOST_MULTIPLIED)
    result = select(is_whole, _whole_power(z, w.real), exp(multiply(w, log(z))))
    of_zero = where(w.real > 0, 0, const(math.nan, w.dtype.part))
    result = select(_is_zero(z), pair(of_zero, of_zero), result)
    return select(_is_zero(w), const(1, z.dtype), result)


# Inverse functions


class _Roots(NamedTuple):
    """What asin(z) and acos(z) share."""

    below: Expr  # sqrt(1 - z)
    above: Expr  # sqrt(1 + z)
    x: Expr  # the real part of z, scaled as the product of those two is
    height: Expr  # the imaginary part of asin(z)


def _roots(z: Expr) -> _Roots:
    """A huge z is made smaller, which changes only the height, and that by a constant."""
    is_huge = _longer(z) > _RANGES[z.dtype.part].safe
    w = scaled(z, where(is_huge, 0.125, const(1, z.dtype.part)))
    below = sqrt(pair(1 - w.real, -w.imag))
    above = sqrt(pair(1 + w.real, w.imag))
    height = call("asinh", abs(fma(below.real, above.imag, -(below.imag * above.real))))
    height = where(has_infinity(z), math.inf, where(is_huge, height + math.log(8), height))
    return _Roots(below, above, w.real, _with_sign(height, z.imag))


def asin(z: Expr) -> Expr:
    below, above, x, height = _roots(z)
    across = where(has_infinity(z), abs(z.imag), fma(below.real, above.real, abs(below.imag * above.imag)))
    return pair(where(x.eq(0), x, call("atan2", x, across)), height)


def acos(z: Expr) -> Expr:
    below, above, x, height = _roots(z)
    is_infinite = has_infinity(z)
    angle = call("atan2", where(is_infinite, abs(z.imag), below.real), where(is_infinite, x, above.real))
    return pair(where(x.eq(0), math.pi / 2, where(is_infinite, angle, angle + angle)), -height)


def acosh(z: Expr) -> Expr:
    w = acos(z)
    return pair(abs(w.imag), _with_sign(w.real, z.imag))


def atanh(z: Expr) -> Expr:
    epsilon = _RANGES[z.dtype.part].epsilon
    x = abs(z.real)
    y = z.imag
    at_pole = x.eq(1) & (abs(y) < epsilon**2)  # where y * y might underflow
    ratio = where(at_pole, math.sqrt(2) / call("sqrt", abs(y)), x * 4 / fma(1 - x, 1 - x, y * y))
    near = call("log1p", ratio) * where(at_pole, 1, const(0.25, x.dtype))
    angle = call("atan2", y + y, fma(-y, y, (1 - x) * (1 + x))) * 0.5

    # Far out it is 1 / z, plus a right angle.
    half_length = call("hypot", x * 0.5, y * 0.5)
    is_far = half_length > 1 / epsilon
    real = where(is_far, x * 0.25 / half_length / half_length, near)
    real = where(x.eq(0) | has_infinity(z), 0, real)
    return pair(_with_sign(real, z.real), where(is_far & y.eq(y), _with_sign(math.pi / 2, y), angle))


def _named(functions: dict[str, Callable[..., Expr]]) -> dict[Opcode, Callable[..., Expr]]:
    return {opcodes.OPCODES[name]: function for name, function in functions.items()}


# Every opcode that computes on complex operands, but for `cast`, `real` and `imag`.
FUNCTIONS = _named(
    {
        "select": select,
        "add": by_parts(lambda a, b: a + b),
        "sub": by_parts(lambda a, b: a - b),
        "neg": by_parts(lambda a: -a),
        "rint": by_parts(lambda a: call("rint", a)),
        "mul": multiply,
        "fma": multiply_add,
        "div": divide,
        "eq": equal,
        "ne": lambda a, b: ~equal(a, b),
        "lt": less,
        "le": at_most,
        "sqrt": sqrt,
        "exp": exp,
        "exp2": exp2,
        "expm1": expm1,
        "log": log,
        "log2": lambda z: scaled(log(z), 1 / math.log(2)),
        "log10": lambda z: scaled(log(z), 1 / math.log(10)),
        "log1p": log1p,
        "pow": power,
        "sinh": sinh,
        "cosh": cosh,
        "tanh": tanh,
        "sin": _turned(sinh),
        "cos": cos,
        "tan": _turned(tanh),
        "asin": asin,
        "acos": acos,
        "atan": _turned(atanh),
        "asinh": _turned(asin),
        "acosh": acosh,
        "atanh": atanh,
    }
)
