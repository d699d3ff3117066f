"""Elementwise functions under NumPy's names. Unlike Theano's, they are never widened by a Python number."""

from __future__ import annotations

from collections.abc import Callable
from math import factorial, log, pi
from typing import Any

import numpy as np

from symgraph.dtype import finfo
from symgraph.ops import math
from symgraph.ops.arrays import rows
from symgraph.ops.arrays.arguments import as_array, as_value, floating, in_dtype, inexact, operands, truth
from symgraph.ops.checks import bad
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.halves import widely
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.stable.functions import gap
from symgraph.ops.tensor_op import Node
from symgraph.ops.type import as_tensor_variable

__all__ = [
    "absolute", "acos", "acosh", "around", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_invert",
    "bitwise_left_shift", "bitwise_right_shift", "cbrt", "conjugate", "copysign", "degrees", "divide", "equal", "fabs",
    "fix", "float_power", "floor_divide", "fmax", "fmin", "fmod", "greater", "greater_equal", "heaviside", "iscomplex",
    "isfinite", "isneginf", "isposinf", "isreal", "left_shift", "less", "less_equal", "logaddexp2", "logical_and",
    "logical_not", "logical_or", "logical_xor", "modf", "multiply", "nan_to_num", "negative", "nextafter", "not_equal",
    "positive", "radians", "reciprocal", "remainder", "right_shift", "rint", "sign", "signbit", "sinc", "subtract",
    "true_divide",
]  # fmt: skip


def _of_two(op: Elemwise) -> Callable[[TensorLike, TensorLike], Tensor]:
    def function(x1: TensorLike, x2: TensorLike, /) -> Tensor:
        return op(*operands(x1, x2))

    function.__doc__ = op.__doc__
    return function


absolute = math.abs_
acos = math.arccos
acosh = math.arccosh
asin = math.arcsin
asinh = math.arcsinh
atan = math.arctan
atanh = math.arctanh
bitwise_invert = math.invert
cbrt = rows.cbrt
conjugate = math.conj
degrees = math.rad2deg
negative = math.neg
positive = math.identity
radians = math.deg2rad
sign = math.sgn

atan2 = _of_two(math.arctan2)
copysign = _of_two(rows.copysign)
divide = true_divide = _of_two(math.true_div)
floor_divide = _of_two(math.int_div)
greater = _of_two(math.gt)
greater_equal = _of_two(math.ge)
left_shift = bitwise_left_shift = _of_two(rows.left_shift)
less = _of_two(math.lt)
less_equal = _of_two(math.le)
multiply = _of_two(math.times)
remainder = _of_two(math.mod)
right_shift = bitwise_right_shift = _of_two(rows.right_shift)
subtract = _of_two(math.sub)


# Tests


def equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether the elements are equal. `==` asks whether two variables are the same one."""
    return math.eq(*operands(as_value(x1), as_value(x2)))


def not_equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether the elements differ."""
    return math.neq(*operands(as_value(x1), as_value(x2)))


def logical_and(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether neither element is zero."""
    return truth(x1) & truth(x2)


def logical_or(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether either element is not zero."""
    return truth(x1) | truth(x2)


def logical_xor(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether just one of the two elements is zero."""
    return truth(x1) ^ truth(x2)


def logical_not(x: TensorLike, /) -> Tensor:
    """Whether each element is zero."""
    return ~truth(x)


def isfinite(x: TensorLike, /) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    return ~(math.isnan(x) | math.isinf(x))


def isposinf(x: TensorLike, /) -> Tensor:
    """Whether each element is +inf."""
    return equal(x, np.inf)


def isneginf(x: TensorLike, /) -> Tensor:
    """Whether each element is -inf."""
    return equal(x, -np.inf)


def isreal(x: TensorLike) -> Tensor:
    """Whether each element's imaginary part is zero."""
    return math.eq(math.imag(x), 0)


def iscomplex(x: TensorLike) -> Tensor:
    """Whether each element's imaginary part is not zero."""
    return ~isreal(x)


def signbit(x: TensorLike, /) -> Tensor:
    """Whether each element has a minus sign, as -0.0 does."""
    x = as_tensor_variable(x)
    return math.lt(x if x.type.element.is_discrete else copysign(1, x), 0)


# Rounding


def rint(x: TensorLike, /) -> Tensor:
    """The nearest whole number, as a float. Halves go to the even one."""
    return math.round(floating(x))


def whole(rounding: Elemwise, x: TensorLike) -> Tensor:
    """NumPy's `floor`, `ceil` or `trunc`, which keep integers as integers."""
    x = as_array(x)
    return x if x.type.element.is_discrete else rounding(x)


def fix(x: TensorLike) -> Tensor:
    """Round towards zero."""
    return whole(math.trunc, x)


def around(a: TensorLike, decimals: int = 0) -> Tensor:
    """Round to this many decimals, which may be negative. Halves go to the even digit."""
    a = as_array(a)
    if not decimals or (decimals > 0 and a.type.element.is_discrete):
        return math.round(a)
    x = math.cast(a, "float64" if a.type.element.is_discrete else a.type.element.compute)
    scale = in_dtype(10.0 ** abs(decimals), x.dtype)
    return math.cast(math.round(x * scale) / scale if decimals > 0 else math.round(x / scale) * scale, a.dtype)


def round(a: TensorLike, mode: str | int | None = None, *, decimals: int = 0) -> Tensor:
    """Round to a whole number. Halves go to the even one, or with "half_away_from_zero" outwards.

    With `decimals`, which may also come second as in NumPy, it is `around`.
    """
    if isinstance(mode, int | np.integer):
        return around(a, mode)
    if not decimals:
        return math.round(a, mode)
    if mode not in (None, "half_to_even"):
        raise bad("round", f"with decimals, the mode can only be half_to_even, not {mode!r}")
    return around(a, decimals)


def modf(x: TensorLike, /) -> tuple[Tensor, Tensor]:
    """The fractional part and the whole part, each with the sign of `x`."""
    x = floating(x)
    return copysign(math.switch(math.isinf(x), 0, x - math.trunc(x)), x), math.trunc(x)


def nextafter(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The float that follows `x1` on the way to `x2`."""
    x, goal = inexact(x1, x2)
    if not x.type.element.is_half:
        return rows.nextafter(x, goal)
    # The library's step would be one of float32. This one is 5/8 to 5/4 of a half's, so rounds to it.
    limits = finfo(x.dtype)
    wide = math.cast(x, "float32")
    step = math.maximum(abs(wide) * np.float32(0.625 * float(limits.eps)), np.float32(limits.smallest_subnormal))
    moved = math.switch(math.isinf(x), copysign(float(limits.max), wide), wide + math.switch(goal > x, step, -step))
    return math.switch((x < goal) | (x > goal), math.cast(moved, x.dtype), math.switch(math.isnan(x), x, goal))


# Limits


def _clip_arguments(
    x: Any, min: TensorLike | None = None, max: TensorLike | None = None
) -> tuple[TensorLike, TensorLike | None, TensorLike | None]:
    return x, min, max


class Clip(Elemwise):
    """`clip(x, min, max)`: `x`, raised to `min` and lowered to `max`, either of which may be None.

    It is equal to the op that it builds when it has both.
    """

    def __init__(self) -> None:
        super().__init__(math.clip.scalar_op, name=math.clip.name)

    def make_node(self, *values: TensorLike) -> Node:
        return math.clip.make_node(*values)

    def __call__(self, *inputs: TensorLike | None, **options: Any) -> Tensor:
        if not 1 <= len(inputs) <= 3:
            raise bad("clip", f"expected a tensor and up to two limits, but got {len(inputs)} inputs", TypeError)
        limits = {name: options.pop(name) for name in ("min", "max", "a_min", "a_max") if name in options}
        x, low, high = _clip_arguments(*inputs, **{name.removeprefix("a_"): value for name, value in limits.items()})
        if low is not None and high is not None:
            return math.clip(x, low, high, **options)
        if options:
            raise bad("clip", f"with one limit it takes no options, but is given {', '.join(options)}", TypeError)
        return bounded(x, low, high)

    def __eq__(self, other: object) -> bool:
        return math.clip == (math.clip if isinstance(other, Clip) else other)

    __hash__ = Elemwise.__hash__


clip = Clip()


def bounded(x: TensorLike, low: TensorLike | None, high: TensorLike | None) -> Tensor:
    """NumPy's `clip`: where the bounds cross the upper one wins, and a NaN among them gives NaN."""
    result = as_array(x)
    for bound, limit in (low, math.maximum), (high, math.minimum):
        if bound is not None:
            result = limit(*operands(result, bound))
    return result


def _ignoring_nan(choose: Elemwise, x1: TensorLike, x2: TensorLike) -> Tensor:
    a, b = operands(x1, x2)
    return math.switch(math.isnan(a), b, math.switch(math.isnan(b), a, choose(a, b)))


def fmax(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`maximum`, but a number wins over a NaN."""
    return _ignoring_nan(math.maximum, x1, x2)


def fmin(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`minimum`, but a number wins over a NaN."""
    return _ignoring_nan(math.minimum, x1, x2)


def nan_to_num(
    x: TensorLike,
    copy: bool = True,
    nan: TensorLike = 0.0,
    posinf: TensorLike | None = None,
    neginf: TensorLike | None = None,
) -> Tensor:
    """`x` with numbers in place of NaN and the infinities: by default 0, and the largest of each sign."""
    if not copy:
        raise bad("nan_to_num", "a variable cannot be changed, so copy must be True", TypeError)
    x = as_array(x)
    if x.type.element.is_discrete:
        return x
    if x.type.element.is_complex:
        return math.complex(*[nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag)])
    largest = float(finfo(x.dtype).max)
    high = in_dtype(largest if posinf is None else posinf, x.dtype)
    low = in_dtype(-largest if neginf is None else neginf, x.dtype)
    finite = math.switch(math.isinf(x), math.switch(x > 0, high, low), x)
    return math.switch(math.isnan(x), in_dtype(nan, x.dtype), finite)


# Arithmetic


def fabs(x: TensorLike, /) -> Tensor:
    """The absolute value, as a float."""
    return abs(floating(x))


def float_power(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 ** x2`, in double precision."""
    _, base, exponent = inexact(np.float64(0), x1, x2)
    return base**exponent


def fmod(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The remainder that has the sign of `x1`, as in C."""
    a, b = operands(x1, x2)
    if a.type.element.is_continuous or b.type.element.is_continuous:
        return rows.fmod(a, b)
    rest = a % b
    return math.switch(math.neq(rest, 0) & ((a < 0) ^ (b < 0)), rest - b, rest)


def reciprocal(x: TensorLike, /) -> Tensor:
    """1 / x, for floats."""
    x = as_array(x)
    if x.type.element.is_discrete:
        raise bad("reciprocal", f"NumPy's rounds {x.dtype} towards 0, so write 1 / x", TypeError)
    return math.inv(x)


def heaviside(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """0 where `x1` is negative, 1 where it is positive, and `x2` where it is 0."""
    x, at_zero = inexact(x1, x2)
    return math.switch(math.eq(x, 0), at_zero, math.maximum(math.sgn(x), 0))


def logaddexp2(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """log2(2 ** x1 + 2 ** x2), without overflow."""

    def formula(a: Tensor, b: Tensor) -> Tensor:
        lead = gap(a, b)
        behind = math.switch(lead >= 0, -lead, lead)  # at a tie it takes the side that `maximum` does
        return math.maximum(a, b) + math.log1p(math.exp2(behind)) * math.like(1 / log(2), a)

    return widely(formula, *inexact(x1, x2))


def sinc(x: TensorLike) -> Tensor:
    """sin(pi * x) / (pi * x), and 1 at 0."""

    def formula(x: Tensor) -> Tensor:
        angle = x * math.like(pi, x)
        series = in_dtype(0, x.dtype)  # near 0 the derivatives of the quotient would cancel
        for k in reversed(range(7)):
            series = series * -math.sqr(angle) + math.like(1 / factorial(2 * k + 1), x)
        return math.switch(abs(angle) < 0.25, series, math.sin(angle) / angle)

    return widely(formula, floating(x))
