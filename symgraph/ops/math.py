"""The elementwise functions. A row gives the name, arity, dtype rule, NumPy body, kernel body and gradient."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from symgraph import dim
from symgraph.kernel import expr
from symgraph.kernel.expr import Expr, call, const, where
from symgraph.kernel.functions import elementary
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.scalar import Rule, ScalarOp, bitwise, floating, numeric, predicate, promoted, quotient, real_floating
from symgraph.ops.type import all_dtypes, as_tensor_variable, complex_dtypes, dtype_name, upcast


def row(name: str, nin: int, rule: Rule, numpy: Any, emit: Any, gradient: Any = None, on_sizes: Any = None) -> Elemwise:
    """Define an elementwise function. `emit` may be the name of a function of the C maths library.

    `gradient(z, g, *inputs)` is given the output and its gradient; it returns one term for each input, None for zero.
    """
    body = (lambda *args: call(emit, *args)) if isinstance(emit, str) else emit
    op = Elemwise(ScalarOp(name, nin, rule, numpy, body, gradient, on_sizes), name=name)
    op.__doc__ = f"Elementwise {name}."
    return op


def flat(z: Any, g: Any, *inputs: Any) -> list[None]:
    """The gradient of a function that is constant between its steps."""
    return [None] * len(inputs)


def like(value: float, x: Any) -> Any:
    """A constant of x's float dtype, so that it neither widens x nor is rounded more than x is."""
    return np.asarray(value, floating(x.dtype)[1])


def _power(base: Any, exponent: Any) -> Any:
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    negative = exponent < 0
    return np.where(negative & (np.abs(base) != 1), 0, np.power(base, np.where(negative, exponent & 1, exponent)))


def _power_gradient(z: Any, g: Any, x: Any, y: Any) -> list[Any]:
    wide = cast(x, z.dtype)
    lowered = cast(y, z.dtype) - 1 + eq(y, 0)  # x ** 0 has slope 0 at 0 too, not 0 * inf
    return [g * y * wide**lowered, g * z * log(switch(eq(x, 0), 1, wide))]


def _rounding(name: str) -> Callable[[Expr], Expr]:
    return lambda x: call(name, x) if x.is_float else x


def _keeps_integers(function: Any) -> Callable[[Any], Any]:
    return lambda x: function(x) if x.dtype.kind in "fc" else x


def _away(x: Any) -> Any:
    return np.trunc(x) + np.copysign(np.abs(x - np.trunc(x)) >= 0.5, x).astype(x.dtype)


def _sign(x: Expr) -> Expr:
    return x if x.dtype == "bool" else where(x > 0, 1, where(x < 0, -1, x))


def _magnitude(dtype: str) -> Any:
    return [dtype], {"complex64": "float32", "complex128": "float64"}.get(dtype, dtype)


def _abs_gradient(z: Any, g: Any, x: Any) -> Any:
    return g * conj(x) / switch(eq(z, 0), 1, z) if x.dtype in complex_dtypes else g * sgn(x)


def _complex(real: Any, imaginary: Any) -> Any:
    result = np.empty(np.broadcast_shapes(real.shape, imaginary.shape), upcast(real.dtype, "complex64"))
    result.real, result.imag = real, imaginary  # `real + 1j * imaginary` would turn an infinity into NaN
    return result


def _from_parts(*dtypes: str) -> Any:
    return real_floating(*dtypes)[0], upcast(real_floating(*dtypes)[1], "complex64")


def _sigmoid(x: Any) -> Any:
    e = np.exp(-np.abs(x))
    return np.where(x < 0, e, 1) / (1 + e)


def _pick_first(first: Any) -> Callable[..., Any]:
    return lambda z, g, x, y: [g * first(x, y), g * ~first(x, y)]


def _counts(*dtypes: str) -> Any:
    return promoted(*dtypes, "int8")[0][1:] if upcast(*dtypes) == "bool" else promoted(*dtypes)[0], upcast(*dtypes)


# These are used by the gradients of rows above their own.
sqr: Elemwise
sgn: Elemwise
switch: Elemwise
cos: Elemwise
cosh: Elemwise
conj: Elemwise
complex: Elemwise

# fmt: off
plus = row("add", 2, promoted, np.add, operator.add, lambda z, g, x, y: [g, g], operator.add)
sub = row("sub", 2, numeric, np.subtract, operator.sub, lambda z, g, x, y: [g, -g], operator.sub)
times = row("mul", 2, promoted, np.multiply, operator.mul, lambda z, g, x, y: [g * y, g * x], operator.mul)
true_div = row("true_div", 2, quotient, np.divide, operator.truediv, lambda z, g, x, y: [g / y, -(g * z) / y])
int_div = row("int_div", 2, _counts, np.floor_divide, operator.floordiv, flat, lambda a, b: 0 if b == 0 else a // b)
mod = row("mod", 2, _counts, np.mod, operator.mod, lambda z, g, x, y: [g, -g * (x // y)],
          lambda a, b: 0 if b == 0 else a % b)
pow = row("pow", 2, _counts, _power, lambda x, y: call("pow" if x.is_float else "ipow", x, y), _power_gradient)
neg = row("neg", 1, numeric, np.negative, operator.neg, lambda z, g, x: -g, operator.neg)
inv = row("inv", 1, floating, np.reciprocal, lambda x: 1 / x, lambda z, g, x: -g * sqr(z))
sqr = row("sqr", 1, promoted, lambda x: x * x, lambda x: x * x, lambda z, g, x: g * x * 2, lambda a: a * a)
sqrt = row("sqrt", 1, floating, np.sqrt, "sqrt", lambda z, g, x: g / (z * 2))
abs_ = row("abs", 1, _magnitude, np.abs, abs, _abs_gradient, lambda a: dim.maximum(a, -a))
sgn = row("sgn", 1, promoted, lambda x: x if x.dtype == bool else np.sign(x), _sign, flat)
identity = row("identity", 1, promoted, np.copy, lambda x: x, lambda z, g, x: g, lambda a: a)

maximum = row("maximum", 2, promoted, np.maximum, expr.maximum, _pick_first(operator.ge), dim.maximum)
minimum = row("minimum", 2, promoted, np.minimum, expr.minimum, _pick_first(operator.le), dim.minimum)
clip = row("clip", 3, promoted, lambda x, a, b: np.where(x < a, a, np.where(x > b, b, x)),
           lambda x, a, b: where(x < a, a, where(x > b, b, x)),
           lambda z, g, x, a, b: [g * ((x >= a) & (x <= b)), g * (x < a), g * ((x >= a) & (x > b))])
switch = row("switch", 3, lambda c, *rest: ([c, *promoted(*rest)[0]], upcast(*rest)), np.where, where,
             lambda z, g, c, x, y: [None, switch(c, g, 0), switch(c, 0, g)], dim.select)
second = row("second", 2, lambda x, y: ([x, y], y), lambda x, y: y, lambda x, y: y,
             lambda z, g, x, y: [disconnected(), g], lambda a, b: b)
# `second` for gradients, whose sizes fit by construction: a rewrite may drop it without hiding a user's mistake.
spread = row("spread", 2, second.scalar_op.rule, lambda x, y: y, lambda x, y: y, second.scalar_op.gradient)

lt = row("lt", 2, predicate, np.less, operator.lt, flat, dim.less)
le = row("le", 2, predicate, np.less_equal, operator.le, flat, dim.at_most)
gt = row("gt", 2, predicate, np.greater, operator.gt, flat, lambda a, b: dim.less(b, a))
ge = row("ge", 2, predicate, np.greater_equal, operator.ge, flat, lambda a, b: dim.at_most(b, a))
eq = row("eq", 2, predicate, np.equal, Expr.eq, flat, dim.equal)
neq = row("neq", 2, predicate, np.not_equal, Expr.ne, flat, lambda a, b: dim.equal(dim.equal(a, b), 0))
isnan = row("isnan", 1, predicate, np.isnan, lambda x: x.ne(x), flat)
isinf = row("isinf", 1, predicate, np.isinf, lambda x: abs(x).eq(math.inf) if x.is_float else const(0, "bool"), flat)
and_ = row("and_", 2, bitwise, np.bitwise_and, operator.and_, flat)
or_ = row("or_", 2, bitwise, np.bitwise_or, operator.or_, flat)
xor = row("xor", 2, bitwise, np.bitwise_xor, operator.xor, flat)
invert = row("invert", 1, bitwise, np.invert, operator.invert, flat)

floor = row("floor", 1, floating, np.floor, "floor", flat)
ceil = row("ceil", 1, floating, np.ceil, "ceil", flat)
trunc = row("trunc", 1, floating, np.trunc, "trunc", flat)
round_half_to_even = row("round_half_to_even", 1, promoted, _keeps_integers(np.rint), _rounding("rint"), flat)
round_half_away_from_zero = row(
    "round_half_away_from_zero", 1, promoted, _keeps_integers(lambda x: np.where(np.isinf(x), x, _away(x))),
    _rounding("round"), flat)

exp = row("exp", 1, floating, np.exp, "exp", lambda z, g, x: g * z)
exp2 = row("exp2", 1, floating, np.exp2, "exp2", lambda z, g, x: g * z * like(math.log(2), z))
expm1 = row("expm1", 1, floating, np.expm1, "expm1", lambda z, g, x: g * exp(x))
log = row("log", 1, floating, np.log, "log", lambda z, g, x: g / x)
log2 = row("log2", 1, floating, np.log2, "log2", lambda z, g, x: g / (x * like(math.log(2), z)))
log10 = row("log10", 1, floating, np.log10, "log10", lambda z, g, x: g / (x * like(math.log(10), z)))
log1p = row("log1p", 1, floating, np.log1p, "log1p", lambda z, g, x: g / (like(1, z) + x))
sigmoid = row("sigmoid", 1, real_floating, _sigmoid, elementary.sigmoid, lambda z, g, x: g * z * (1 - z))
softplus = row("softplus", 1, real_floating, lambda x: np.logaddexp(x, 0), elementary.softplus,
               lambda z, g, x: g * sigmoid(x))

sin = row("sin", 1, floating, np.sin, "sin", lambda z, g, x: g * cos(x))
cos = row("cos", 1, floating, np.cos, "cos", lambda z, g, x: -g * sin(x))
tan = row("tan", 1, floating, np.tan, "tan", lambda z, g, x: g * (1 + sqr(z)))
arcsin = row("arcsin", 1, floating, np.arcsin, "asin", lambda z, g, x: g / sqrt(1 - sqr(cast(x, z.dtype))))
arccos = row("arccos", 1, floating, np.arccos, "acos", lambda z, g, x: -g / sqrt(1 - sqr(cast(x, z.dtype))))
arctan = row("arctan", 1, floating, np.arctan, "atan", lambda z, g, x: g / (1 + sqr(cast(x, z.dtype))))
arctan2 = row("arctan2", 2, real_floating, np.arctan2, "atan2",
              lambda z, g, y, x: [v / (sqr(cast(x, z.dtype)) + sqr(cast(y, z.dtype))) for v in (g * x, -g * y)])
sinh = row("sinh", 1, floating, np.sinh, "sinh", lambda z, g, x: g * cosh(x))
cosh = row("cosh", 1, floating, np.cosh, "cosh", lambda z, g, x: g * sinh(x))
tanh = row("tanh", 1, floating, np.tanh, "tanh", lambda z, g, x: g * (1 - sqr(z)))
arcsinh = row("arcsinh", 1, floating, np.arcsinh, "asinh", lambda z, g, x: g / sqrt(sqr(cast(x, z.dtype)) + 1))
arccosh = row("arccosh", 1, floating, np.arccosh, "acosh", lambda z, g, x: g / sqrt(sqr(cast(x, z.dtype)) - 1))
arctanh = row("arctanh", 1, floating, np.arctanh, "atanh", lambda z, g, x: g / (1 - sqr(cast(x, z.dtype))))
deg2rad = row("deg2rad", 1, real_floating, np.deg2rad, lambda x: x * (math.pi / 180),
              lambda z, g, x: g * like(math.pi / 180, z))
rad2deg = row("rad2deg", 1, real_floating, np.rad2deg, lambda x: x * (180 / math.pi),
              lambda z, g, x: g * like(180 / math.pi, z))

# The gradient of x + iy is d/dx - i d/dy, so that the rules above hold for complex numbers as they stand.
real = row("real", 1, _magnitude, np.real, lambda x: x, lambda z, g, x: g)
imag = row("imag", 1, _magnitude, np.imag, lambda x: const(0, x.dtype), lambda z, g, x: complex(0, -g))
conj = row("conj", 1, promoted, np.conj, lambda x: x, lambda z, g, x: conj(g))
complex = row("complex", 2, _from_parts, _complex, None, lambda z, g, x, y: [real(g), -imag(g)])
# fmt: on


def _cast_row(dtype: str) -> Elemwise:
    def gradient(z: Any, g: Any, x: Any) -> Any:
        return cast(g, x.dtype) if x.dtype[0] == g.dtype[0] else g

    return row(f"Cast{{{dtype}}}", 1, lambda _: ([dtype], dtype), lambda x: x, lambda x: x, gradient, lambda a: a)


CASTS = {dtype: _cast_row(dtype) for dtype in all_dtypes}


def cast(x: Any, dtype: Any) -> Any:
    """`x` converted to `dtype`, which may be "floatX"."""
    x, dtype = as_tensor_variable(x), dtype_name(dtype)
    if x.dtype in complex_dtypes and dtype not in complex_dtypes:
        raise TypeError(f"Casting {x.dtype} to {dtype} is ambiguous: use real, imag, angle or abs.")
    return x if x.dtype == dtype else CASTS[dtype](x)


class Chained(Elemwise):
    """An elementwise op on any number of tensors. It builds a chain of `pair`, and is equal to that op."""

    def __init__(self, pair: Elemwise) -> None:
        super().__init__(pair.scalar_op, name=pair.name)
        self.pair = pair

    def make_node(self, *values: Any) -> Any:
        return self.pair.make_node(*values)

    def __call__(self, *values: Any, **options: Any) -> Any:
        return as_tensor_variable(reduce(self.pair, _widened(values)))

    def __eq__(self, other: Any) -> bool:
        return self.pair == getattr(other, "pair", other)

    __hash__ = Elemwise.__hash__


add, mul = Chained(plus), Chained(times)


def _widened(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Start a chain of more than two in the dtype of its end, so that no partial result wraps."""
    if len(values) < 3:
        return values
    dtype = "int64" if all(type(v) is int for v in values) else upcast(*{as_tensor_variable(v).dtype for v in values})
    return cast(values[0], dtype), *values[1:]


def angle(z: Any) -> Any:
    """The angle of each complex number from the positive real axis, in radians."""
    return arctan2(imag(z), real(z))


def complex_from_polar(abs: Any, angle: Any) -> Any:
    """The complex numbers with these magnitudes and angles."""
    return complex(abs * cos(angle), abs * sin(angle))


def largest(*args: Any) -> Any:
    """The elementwise maximum of any number of tensors."""
    return as_tensor_variable(reduce(maximum, args))


def smallest(*args: Any) -> Any:
    """The elementwise minimum of any number of tensors."""
    return as_tensor_variable(reduce(minimum, args))


def ceil_intdiv(a: Any, b: Any) -> Any:
    """The quotient of integers, rounded up."""
    return int_div(a, b) + neq(mod(a, b), 0)


def round(a: Any, mode: str | None = None) -> Any:
    """Round to a whole number. Halves go to the even one, or with "half_away_from_zero" outwards."""
    modes = {"half_to_even": round_half_to_even, "half_away_from_zero": round_half_away_from_zero}
    if (mode or "half_to_even") not in modes:
        raise ValueError(f"round: mode must be one of {', '.join(modes)}, not {mode!r}.")
    return modes[mode or "half_to_even"](a)


def iround(a: Any, mode: str | None = None) -> Any:
    """`round`, as int64."""
    return cast(round(a, mode), "int64")


def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    """Whether |a - b| <= atol + rtol * |b|, for each element."""
    dtype = floating(as_tensor_variable(a).dtype, as_tensor_variable(b).dtype)[1]
    a, b = cast(a, dtype), cast(b, dtype)
    close = eq(a, b) | (le(abs_(a - b), atol + rtol * abs_(b)) & ~isinf(b))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def allclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    """Whether `isclose` holds everywhere."""
    return isclose(a, b, rtol, atol, equal_nan).all()
