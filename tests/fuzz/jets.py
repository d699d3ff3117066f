"""The oracle for losses: values, gradients and Hessian-vector products in mpmath, each with a bound on its error.

The bound is that of a stable algorithm in the program's dtype, by running error analysis. Inputs are exact. Each sum,
product and named function adds a few roundings of its own result, and passes on what its operands brought. So a result
may lose the digits that its conditioning or a sum of larger terms costs, and no others. Nothing here uses symgraph.
"""

import math
from functools import reduce

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.prec = 120

ROUNDINGS = 4  # epsilons for each operation, as for the least exact elementary functions
MARGIN = 1024  # this near to the ends of a dtype's range, the order of a product decides whether it fits


class Skip(Exception):
    """The program does not suit the values that were drawn."""


class Precision:
    """What a float dtype can be asked for."""

    def __init__(self, dtype):
        info = np.finfo(dtype)
        self.rounding = ROUNDINGS * float(info.eps)
        self.smallest = float(info.tiny) * MARGIN
        self.largest = float(info.max) / MARGIN


class Number:
    """A true value, and how far from it a computed one may be. The error is infinite once a step has overflowed."""

    __slots__ = ("error", "precision", "size", "value")

    def __init__(self, value, precision, error=None):
        """Without an `error` the number is exact. With one it is a result, which is also rounded."""
        self.value = value
        self.precision = precision
        self.size = abs(float(value))
        if error is None or mp.isinf(value):
            self.error = 0.0
        elif self.size < precision.largest and not math.isnan(error):
            self.error = error + self.size * precision.rounding + precision.smallest
        else:
            self.error = math.inf

    def exact(self, value):
        return Number(mp.mpf(value), self.precision)

    def __neg__(self):
        opposite = Number(-self.value, self.precision)
        opposite.error = self.error
        return opposite

    def __add__(self, other):
        return Number(self.value + other.value, self.precision, self.error + other.error)

    def __mul__(self, other):
        error = self.size * other.error + other.size * self.error + self.error * other.error
        return Number(self.value * other.value, self.precision, error)


class Jet:
    """A number and its derivatives. `gradient` and `hessian` are keyed by input element, and leave out sure zeros.

    `along` is the slope in the program's one direction, and `hessian` the gradient of that. An infinity is a constant.
    """

    __slots__ = ("along", "gradient", "hessian", "number")

    def __init__(self, number, along=None, gradient=None, hessian=None):
        self.number = number
        self.along = along
        self.gradient = gradient or {}
        self.hessian = hessian or {}

    @property
    def value(self):
        return self.number.value

    @property
    def is_usable(self):
        return mp.isfinite(self.value) and self.number.error < math.inf

    def lift(self, other):
        return other if isinstance(other, Jet) else Jet(self.number.exact(other))

    def __neg__(self):
        return Jet(-self.number, self.along and -self.along, _negated(self.gradient), _negated(self.hessian))

    def __add__(self, other):
        other = self.lift(other)
        total = self.number + other.number
        if not mp.isfinite(total.value):
            return Jet(total)
        gradient = _merged(self.gradient, other.gradient)
        return Jet(total, _plus(self.along, other.along), gradient, _merged(self.hessian, other.hessian))

    def __mul__(self, other):
        other = self.lift(other)
        one = self.number.exact(1)
        return _chain([self, other], self.number * other.number, [other.number, self.number], [None, one, one, None])

    def __sub__(self, other):
        return self + -other

    def __rsub__(self, other):
        return -self + other

    def __truediv__(self, other):
        return self * reciprocal(self.lift(other))

    def __lt__(self, other):
        """Skips a program whose rounding could change the answer."""
        a = self.number
        b = self.lift(other).number
        doubt = 4 * sum(x.error for x in (a, b) if x.size < x.precision.largest)
        if not abs(a.value - b.value) > doubt:
            raise Skip
        return a.value < b.value

    def __gt__(self, other):
        return self.lift(other) < self

    __radd__ = __add__
    __rmul__ = __mul__


def constant(value, precision):
    return Jet(Number(mp.mpf(value), precision))


def variable(value, precision, key, direction):
    """An input element. Its slopes count as rounded, so that every sum of slopes is allowed its terms' rounding."""
    along = Number(mp.mpf(direction), precision, 0.0)
    return Jet(Number(mp.mpf(value), precision), along, {key: Number(mp.one, precision, 0.0)})


def _plus(a, b):
    return a + b if a and b else a or b


def _negated(slopes):
    return {key: -slope for key, slope in slopes.items()}


def _scaled(slopes, factor):
    return {key: slope * factor for key, slope in slopes.items()}


def _merged(a, b):
    return a | {key: _plus(a.get(key), slope) for key, slope in b.items()}


def _chain(operands, number, firsts, seconds):
    """The chain rule, given a function's value, its first partials, and its second ones row by row."""
    result = Jet(number)
    if not mp.isfinite(number.value):
        return result
    for row, (x, slope) in enumerate(zip(operands, firsts, strict=True)):
        if not x.gradient:
            continue
        result.along = _plus(result.along, slope * x.along)
        result.gradient = _merged(result.gradient, _scaled(x.gradient, slope))
        result.hessian = _merged(result.hessian, _scaled(x.hessian, slope))
        for y, curvature in zip(operands, seconds[row * len(operands) :], strict=False):
            if curvature and y.gradient:
                result.hessian = _merged(result.hessian, _scaled(x.gradient, curvature * y.along))
    return result


def _evaluate(rule, point):
    try:
        results = rule(*point)
    except ZeroDivisionError:
        results = [mp.nan] * (1 + len(point) + len(point) ** 2)
    return [mp.nan if isinstance(result, mp.mpc) else mp.mpf(result) for result in results]


def function(rule):
    """A function of jets, from a `rule` that gives its value, first partials and second partials as one flat tuple."""

    def apply(*operands):
        point = [x.value for x in operands]
        results = _evaluate(rule, point)
        errors = [0.0] * len(results)
        for position, x in enumerate(operands):
            for step in (x.number.error, -x.number.error) if x.number.error else ():
                moved = _evaluate(rule, [*point[:position], x.value + step, *point[position + 1 :]])
                errors = [error + float(abs(a - b)) for error, a, b in zip(errors, moved, results, strict=True)]
        precision = operands[0].number.precision
        number, *slopes = (Number(value, precision, error) for value, error in zip(results, errors, strict=True))
        return _chain(operands, number, slopes[: len(operands)], slopes[len(operands) :])

    return apply


@function
def exp(x):
    return (mp.exp(x),) * 3


@function
def expm1(x):
    return mp.expm1(x), mp.exp(x), mp.exp(x)


@function
def log(x):
    if not x:
        return -mp.inf, mp.nan, mp.nan
    return mp.log(x), 1 / x, -1 / x**2


@function
def reciprocal(x):
    if not x:
        return mp.inf, mp.nan, mp.nan
    return 1 / x, -1 / x**2, 2 / x**3


@function
def sqrt(x):
    if not x:
        return 0, mp.nan, mp.nan
    root = mp.sqrt(x)
    return root, 1 / (2 * root), -1 / (4 * root * x)


@function
def softplus(x):
    small = mp.exp(-abs(x))
    return max(x, 0) + mp.log1p(small), (small if x < 0 else 1) / (1 + small), small / (1 + small) ** 2


@function
def log1mexp(x):
    e = mp.exp(x)
    gap = -mp.expm1(x)
    return mp.log(gap) if e > 0.5 else mp.log1p(-e), -e / gap, -e / gap**2


def _far_out(x):
    """Bits for the slopes of erfc's relatives, whose terms cancel as far as the fourth power of x."""
    return mp.extraprec(4 * max(mp.mag(x), 0) if mp.isfinite(x) and x else 0)


@function
def log_erfc(x):
    with _far_out(x):
        tail = mp.erfc(x)
        slope = -2 / mp.sqrt(mp.pi) * mp.exp(-x * x) / tail
        return mp.log(tail) if abs(x) > 0.25 else mp.log1p(-mp.erf(x)), slope, -slope * (2 * x + slope)


def erfcx(x):
    """Near 0 its slopes are sums such as 2 x erfcx(x) - 2 / sqrt(pi), of terms a few times their own size."""
    return exp(x * x + log_erfc(x)) if abs(x.value) <= 2 else _far_erfcx(x)


@function
def _far_erfcx(x):
    with _far_out(x):
        value = mp.erfc(x) * mp.exp(x * x)
        slope = 2 * x * value - 2 / mp.sqrt(mp.pi)
        return value, slope, 2 * value + 2 * x * slope


@function
def tanh(x):
    slope = mp.sech(x) ** 2
    return mp.tanh(x), slope, -2 * mp.tanh(x) * slope


@function
def softsign(x):
    return x / (1 + abs(x)), (1 + abs(x)) ** -2, -2 * mp.sign(x) * (1 + abs(x)) ** -3


@function
def arcsinh(x):
    return mp.asinh(x), (x * x + 1) ** -0.5, -x * (x * x + 1) ** -1.5


@function
def arccosh(x):
    return mp.acosh(x), (x * x - 1) ** -0.5, -x * (x * x - 1) ** -1.5


@function
def arcsin(x):
    return mp.asin(x), (1 - x * x) ** -0.5, x * (1 - x * x) ** -1.5


@function
def arccos(x):
    return mp.acos(x), -((1 - x * x) ** -0.5), -x * (1 - x * x) ** -1.5


@function
def arctan(x):
    return mp.atan(x), 1 / (1 + x * x), -2 * x / (1 + x * x) ** 2


@function
def arctanh(x):
    return mp.atanh(x), 1 / (1 - x * x), 2 * x / (1 - x * x) ** 2


@function
def arctan2(y, x):
    square = x * x + y * y
    twist = 2 * x * y / square**2
    mixed = (y * y - x * x) / square**2
    return mp.atan2(y, x), x / square, -y / square, -twist, mixed, mixed, twist


@function
def power(x, y):
    """At x = 0 or below, for whole constant y alone."""
    slope = y * x ** (y - 1) if y else 0
    curvature = y * (y - 1) * x ** (y - 2) if y not in (0, 1) else 0
    if x <= 0:
        return x**y, slope, mp.nan, curvature, mp.nan, mp.nan, mp.nan
    logarithm = mp.log(x)
    mixed = x ** (y - 1) * (1 + y * logarithm)
    return x**y, slope, x**y * logarithm, curvature, mixed, mixed, x**y * logarithm**2


def _shifted(row):
    """The largest of `row` as a constant, the row less that, and the logarithm of the sum of their exponentials."""
    top = max(row, key=lambda x: mp.inf if mp.isnan(x.value) else x.value)
    shift = Jet(top.number)
    if not mp.isfinite(top.value):
        return shift, [shift.lift(mp.nan)] * len(row), shift.lift(0)
    zero = Jet(top.number.exact(0), top.along, top.gradient, top.hessian)  # however wrong top is, it cancels
    shifted = [zero if x is top else x - shift for x in row]
    return shift, shifted, log(reduce(Jet.__add__, map(exp, shifted)))


def logsumexp(row):
    shift, _, total = _shifted(row)
    return shift + total


def logsoftmax(row):
    _, shifted, total = _shifted(row)
    return [x - total for x in shifted]
