"""The elementwise functions. A row gives the name, arity, dtype rule, NumPy body, kernel body and gradient."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from symgraph import dim
from symgraph.dim import Dim
from symgraph.dtype import DTYPES, Kind, as_dtype, find_dtype
from symgraph.kernel import expr
from symgraph.kernel.expr import Expr, call, const, where
from symgraph.kernel.functions import elementary
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.methods import DTypeLike, Tensor, TensorLike
from symgraph.ops.scalar import (
    Gradient,
    OnArrays,
    OnExpressions,
    OnSizes,
    Rule,
    ScalarOp,
    Signature,
    all_in,
    bitwise,
    floating,
    numeric,
    predicate,
    promoted,
    quotient,
    real_floating,
)
from symgraph.ops.tensor_op import Gradients, Node
from symgraph.ops.type import all_dtypes, as_tensor_variable, dtype_name, upcast


def row(
    name: str,
    nin: int,
    rule: Rule,
    numpy: OnArrays,
    emit: OnExpressions | str | None,
    gradient: Gradient | None = None,
    on_sizes: OnSizes | None = None,
) -> Elemwise:
    """Define an elementwise function. `emit` may be the name of a function of the C maths library.

    `gradient(z, g, *inputs)` is given the output and its gradient; it returns one term for each input, None for zero.
    """
    body = _c_function(emit) if isinstance(emit, str) else emit
    op = Elemwise(ScalarOp(name, nin, rule, numpy, body, gradient, on_sizes), name=name)
    op.__doc__ = f"Elementwise {name}."
    return op


def like(value: float, x: Tensor) -> np.ndarray:
    """A constant of x's float dtype, so that it neither widens x nor is rounded more than x is."""
    return np.asarray(value, floating(x.dtype).result)


# Dtype rules


def _counts(*dtypes: str) -> Signature:
    """Like `promoted`, but bools are computed on as integers."""
    signature = promoted(*dtypes)
    if DTYPES[signature.result].is_bool:
        return Signature(("int8",) * len(dtypes), signature.result)
    return signature


def _magnitude(dtype: str) -> Signature:
    element = DTYPES[dtype]
    if element.is_complex:
        return Signature((dtype,), str(find_dtype(Kind.FLOAT, element.size // 2)))
    return all_in(dtype, 1)


def _from_parts(*dtypes: str) -> Signature:
    parts = real_floating(*dtypes)
    return Signature(parts.operands, upcast(parts.result, "complex64"))


def _chosen(condition: str, *choices: str) -> Signature:
    signature = promoted(*choices)
    return Signature((condition, *signature.operands), signature.result)


def _of_second(model: str, value: str) -> Signature:
    return Signature((model, value), value)


# NumPy bodies


def _power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    if not as_dtype(base.dtype).is_signed:
        return np.asarray(np.power(base, exponent))
    # NumPy refuses negative powers of integers. They are 0, but for those of 1 and -1.
    negative = exponent < 0
    powers = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (np.abs(base) != 1), 0, powers)


def _keeps_integers(function: OnArrays) -> OnArrays:
    return lambda x: function(x) if as_dtype(x.dtype).is_continuous else x


def _away(x: np.ndarray) -> np.ndarray:
    whole = np.trunc(x)
    carry = np.copysign(np.abs(x - whole) >= 0.5, x).astype(x.dtype)
    return np.where(np.isinf(x), x, whole + carry)


def _complex(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    # `real + 1j * imaginary` would turn an infinity into NaN.
    result = np.empty(np.broadcast_shapes(real.shape, imaginary.shape), upcast(real.dtype, "complex64"))
    result.real[...] = real
    result.imag[...] = imaginary
    return result


def _sigmoid(x: np.ndarray) -> np.ndarray:
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x < 0, small, 1) / (1 + small))


# Kernel bodies, and arithmetic on sizes


def _c_function(name: str) -> OnExpressions:
    return lambda *args: call(name, *args)


def _rounding(name: str) -> OnExpressions:
    return lambda x: call(name, x) if x.is_float else x


def _sign(x: Expr) -> Expr:
    if DTYPES[x.dtype].is_bool:
        return x
    return where(x > 0, 1, where(x < 0, -1, x))


def _zero_if_by_zero(divide: Callable[[Dim, Dim], Dim]) -> OnSizes:
    return lambda a, b: 0 if b == 0 else divide(a, b)


# Gradients


def flat(z: Tensor, g: Tensor, *inputs: Tensor) -> Gradients:
    """The gradient of a function that is constant between its steps."""
    return [None] * len(inputs)


def _power_gradient(z: Tensor, g: Tensor, x: Tensor, y: Tensor) -> Gradients:
    wide = cast(x, z.dtype)
    lowered = cast(y, z.dtype) - 1 + eq(y, 0)  # x ** 0 has slope 0 at 0 too, not 0 * inf
    return [g * y * wide**lowered, g * z * log(switch(eq(x, 0), 1, wide))]


def _abs_gradient(z: Tensor, g: Tensor, x: Tensor) -> Tensor:
    if x.type.element.is_complex:
        return g * conj(x) / switch(eq(z, 0), 1, z)
    return g * sgn(x)


def _pick_first(is_first: Callable[[Tensor, Tensor], Tensor]) -> Gradient:
    return lambda z, g, x, y: [g * is_first(x, y), g * ~is_first(x, y)]


def _second_gradient(z: Tensor, g: Tensor, model: Tensor, value: Tensor) -> Gradients:
    return [disconnected(), g]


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
int_div = row("int_div", 2, _counts, np.floor_divide, operator.floordiv, flat, _zero_if_by_zero(operator.floordiv))
mod = row("mod", 2, _counts, np.mod, operator.mod, lambda z, g, x, y: [g, -g * (x // y)],
          _zero_if_by_zero(operator.mod))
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
switch = row("switch", 3, _chosen, np.where, where,
             lambda z, g, c, x, y: [None, switch(c, g, 0), switch(c, 0, g)], dim.select)
second = row("second", 2, _of_second, lambda x, y: y, lambda x, y: y, _second_gradient, lambda a, b: b)
# `second` for gradients, whose sizes fit by construction: a rewrite may drop it without hiding a user's mistake.
spread = row("spread", 2, _of_second, lambda x, y: y, lambda x, y: y, _second_gradient)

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
round_half_away_from_zero = row("round_half_away_from_zero", 1, promoted, _keeps_integers(_away), _rounding("round"),
                                flat)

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


def _cast_gradient(z: Tensor, g: Tensor, x: Tensor) -> Tensor:
    return cast(g, x.dtype) if x.type.element.kind is g.type.element.kind else g


def _cast_row(dtype: str) -> Elemwise:
    signature = all_in(dtype, 1)  # casting the operand is all that there is to do
    return row(f"Cast{{{dtype}}}", 1, lambda _: signature, lambda x: x, lambda x: x, _cast_gradient, lambda a: a)


CASTS = {dtype: _cast_row(dtype) for dtype in all_dtypes}


def cast(x: TensorLike, dtype: DTypeLike) -> Tensor:
    """`x` converted to `dtype`, which may be "floatX"."""
    x = as_tensor_variable(x)
    name = dtype_name(dtype)
    if x.dtype == name:
        return x
    if x.type.element.is_complex and not DTYPES[name].is_complex:
        raise TypeError(f"Casting {x.dtype} to {name} is ambiguous: use real, imag, angle or abs.")
    return CASTS[name](x)


def _chain(pair: Elemwise, values: Sequence[TensorLike]) -> Tensor:
    return as_tensor_variable(reduce(pair, values))


class Chained(Elemwise):
    """An elementwise op on any number of tensors. It builds a chain of `pair`, and is equal to that op."""

    def __init__(self, pair: Elemwise) -> None:
        super().__init__(pair.scalar_op, name=pair.name)
        self.pair = pair

    def make_node(self, *values: TensorLike) -> Node:
        return self.pair.make_node(*values)

    def __call__(self, *values: TensorLike, **options: object) -> Tensor:
        return _chain(self.pair, _widened(values))

    def __eq__(self, other: object) -> bool:
        return self.pair == (other.pair if isinstance(other, Chained) else other)

    __hash__ = Elemwise.__hash__


add = Chained(plus)
mul = Chained(times)


def _widened(values: Sequence[TensorLike]) -> Sequence[TensorLike]:
    """Start a chain of more than two in the dtype of its end, so that no partial result wraps."""
    if len(values) < 3:
        return values
    if all(type(value) is int for value in values):
        dtype = "int64"
    else:
        dtype = upcast(*{as_tensor_variable(value).dtype for value in values})
    return [cast(values[0], dtype), *values[1:]]


def angle(z: TensorLike) -> Tensor:
    """The angle of each complex number from the positive real axis, in radians."""
    return arctan2(imag(z), real(z))


def complex_from_polar(abs: TensorLike, angle: TensorLike) -> Tensor:
    """The complex numbers with these magnitudes and angles."""
    return complex(times(abs, cos(angle)), times(abs, sin(angle)))


def largest(*args: TensorLike) -> Tensor:
    """The elementwise maximum of any number of tensors."""
    return _chain(maximum, args)


def smallest(*args: TensorLike) -> Tensor:
    """The elementwise minimum of any number of tensors."""
    return _chain(minimum, args)


def ceil_intdiv(a: TensorLike, b: TensorLike) -> Tensor:
    """The quotient of integers, rounded up."""
    return int_div(a, b) + neq(mod(a, b), 0)


_ROUNDINGS = {"half_to_even": round_half_to_even, "half_away_from_zero": round_half_away_from_zero}


def round(a: TensorLike, mode: str | None = None) -> Tensor:
    """Round to a whole number. Halves go to the even one, or with "half_away_from_zero" outwards."""
    rounding = _ROUNDINGS.get(mode or "half_to_even")
    if rounding is None:
        raise ValueError(f"round: mode must be one of {', '.join(_ROUNDINGS)}, not {mode!r}.")
    return rounding(a)


def iround(a: TensorLike, mode: str | None = None) -> Tensor:
    """`round`, as int64."""
    return cast(round(a, mode), "int64")


def isclose(a: TensorLike, b: TensorLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether |a - b| <= atol + rtol * |b|, for each element."""
    dtype = floating(as_tensor_variable(a).dtype, as_tensor_variable(b).dtype).result
    a = cast(a, dtype)
    b = cast(b, dtype)
    within_tolerance = le(abs_(a - b), atol + rtol * abs_(b))
    close = eq(a, b) | (within_tolerance & ~isinf(b))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def allclose(a: TensorLike, b: TensorLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `isclose` holds everywhere."""
    return isclose(a, b, rtol, atol, equal_nan).all()
