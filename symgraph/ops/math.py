"""The elementwise functions. A row gives the name, arity, dtype rule, NumPy body, kernel body and gradient."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, reduce

import numpy as np

from symgraph import dim
from symgraph.dim import Dim
from symgraph.dtype import DTYPES, HALVES, as_dtype
from symgraph.kernel import expr
from symgraph.kernel.expr import Expr, call, const, where
from symgraph.kernel.functions import complex as on_parts
from symgraph.kernel.functions import elementary
from symgraph.ops.autodiff.markers import disconnected
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.methods import DTypeLike, Tensor, TensorLike
from symgraph.ops.rows import divided, inverse_slope, quotient_gradient, row, slope, strong_mul, weighted
from symgraph.ops.scalar import (
    OnArrays,
    OnExpressions,
    OnSizes,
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
from symgraph.ops.type import as_tensor_variable, dtype_name, upcast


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


@cache
def _compared(a: str, b: str) -> Signature:
    """Like `predicate`, but uint64 and a signed integer are not made floats, which would round them."""
    if DTYPES[a].is_integer and DTYPES[b].is_integer and not DTYPES[upcast(a, b)].is_integer:
        return Signature(tuple(["int64" if DTYPES[dtype].is_signed else dtype for dtype in (a, b)]), "bool")
    return predicate(a, b)


def _magnitude(dtype: str) -> Signature:
    return Signature((dtype,), str(DTYPES[dtype].part))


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


def _sigmoid_slope(x: np.ndarray) -> np.ndarray:
    small = np.exp(-np.abs(x))
    return np.asarray(small / np.square(1 + small))


# Kernel bodies, and arithmetic on sizes


def _comparing(compare: Callable[[Expr, Expr], Expr]) -> OnExpressions:
    def emit(a: Expr, b: Expr) -> Expr:
        if a.dtype is b.dtype:
            return compare(a, b)
        # One is uint64. A negative other compares with it as with 0.
        signed = a if a.dtype.is_signed else b
        with_zero = compare(*[x if x is signed else const(0, signed.dtype) for x in (a, b)])
        return where(signed < 0, with_zero, compare(a.cast("uint64"), b.cast("uint64")))

    return emit


def _rounding(name: str) -> OnExpressions:
    return lambda x: call(name, x) if x.dtype.is_continuous else x


def _sign(x: Expr) -> Expr:
    if DTYPES[x.dtype].is_bool:
        return x
    if x.dtype.is_complex:
        return on_parts.sign(x)
    return where(x > 0, 1, where(x < 0, -1, x))


def _is_infinite(x: Expr) -> Expr:
    if x.dtype.is_complex:
        return on_parts.has_infinity(x)
    return abs(x).eq(math.inf) if x.is_float else const(0, "bool")


def _zero_if_by_zero(divide: Callable[[Dim, Dim], Dim]) -> OnSizes:
    return lambda a, b: 0 if b == 0 else divide(a, b)


# Gradients


def flat(z: Tensor, g: Tensor, *inputs: Tensor) -> Gradients:
    """The gradient of a function that is constant between its steps."""
    return [None] * len(inputs)


def _power_gradient(z: Tensor, g: Tensor, x: Tensor, y: Tensor) -> Gradients:
    base = cast(x, z.dtype)
    exponent = cast(y, z.dtype)
    along_base = strong_mul(exponent, base ** (exponent - 1))  # x ** 0 has slope 0 at 0 too, not 0 * inf
    along_exponent = strong_mul(z, log(switch(eq(x, 0), 1, base)))
    return [weighted(g, along_base), weighted(g, along_exponent)]


def _abs_gradient(z: Tensor, g: Tensor, x: Tensor) -> Tensor:
    if x.type.element.is_complex:
        return weighted(g, conj(x) / switch(eq(z, 0), 1, z))
    return weighted(g, sgn(x))


def _sign_gradient(z: Tensor, g: Tensor, x: Tensor) -> Gradients:
    """The direction of a complex number turns as the number does."""
    if not x.type.element.is_complex:
        return [None]
    return [divided(complex(0, imag(g * z)), x)]


def _either(first: Tensor, g: Tensor) -> list[Tensor]:
    """`g` for one operand where `first` holds, and for the other elsewhere."""
    return [switch(first, g, 0), switch(first, 0, g)]


def _clip_gradient(z: Tensor, g: Tensor, x: Tensor, low: Tensor, high: Tensor) -> Gradients:
    chosen = [(x >= low) & (x <= high), x < low, (x >= low) & (x > high)]
    return [switch(condition, g, 0) for condition in chosen]


def _tanh_slope(z: Tensor, x: Tensor) -> Tensor:
    """From x, because 1 - z * z has no digits left once z is near 1."""
    return 1 - sqr(z) if x.type.element.is_complex else tanh_slope(x)


def _root_of_one_plus_square(z: Tensor, x: Tensor) -> Tensor:
    return sqrt(1 + sqr(x)) if x.type.element.is_complex else hypot(x, 1)


def _arctan_gradient(z: Tensor, g: Tensor, x: Tensor) -> Tensor:
    root = _root_of_one_plus_square(z, cast(x, z.dtype))
    return divided(divided(g, root), root)


def _arctan2_gradient(z: Tensor, g: Tensor, y: Tensor, x: Tensor) -> Gradients:
    radius = hypot(cast(x, z.dtype), y)
    share = divided(g, radius)
    return [weighted(share, x / radius), -weighted(share, y / radius)]


def _second_gradient(z: Tensor, g: Tensor, model: Tensor, value: Tensor) -> Gradients:
    return [disconnected(), g]


# These are used by the gradients of rows above their own.
sqr: Elemwise
sgn: Elemwise
switch: Elemwise
cos: Elemwise
cosh: Elemwise
conj: Elemwise
hypot: Elemwise
one_minus_square: Elemwise
sigmoid_slope: Elemwise
softplus_slope: Elemwise
tanh: Elemwise
tanh_slope: Elemwise
complex: Elemwise

# fmt: off
plus = row("add", 2, promoted, np.add, operator.add, lambda z, g, x, y: [g, g], operator.add)
sub = row("sub", 2, numeric, np.subtract, operator.sub, lambda z, g, x, y: [g, -g], operator.sub)
times = row("mul", 2, promoted, np.multiply, operator.mul, lambda z, g, x, y: [weighted(g, y), weighted(g, x)],
            operator.mul)
true_div = row("true_div", 2, quotient, np.divide, operator.truediv, quotient_gradient)
int_div = row("int_div", 2, _counts, np.floor_divide, operator.floordiv, flat, _zero_if_by_zero(operator.floordiv))
mod = row("mod", 2, _counts, np.mod, operator.mod, lambda z, g, x, y: [g, -weighted(g, x // y)],
          _zero_if_by_zero(operator.mod))
pow = row("pow", 2, _counts, _power, lambda x, y: call("ipow" if x.dtype.is_discrete else "pow", x, y),
          _power_gradient)
neg = row("neg", 1, numeric, np.negative, operator.neg, lambda z, g, x: -g, operator.neg)
inv = row("inv", 1, floating, np.reciprocal, lambda x: 1 / x, lambda z, g, x: -weighted(weighted(g, z), z))
sqr = row("sqr", 1, promoted, lambda x: x * x, lambda x: x * x, lambda z, g, x: weighted(g, x) * 2, lambda a: a * a)
sqrt = row("sqrt", 1, floating, np.sqrt, "sqrt", inverse_slope(lambda z, x: z * 2))
abs_ = row("abs", 1, _magnitude, np.abs, abs, _abs_gradient, lambda a: dim.maximum(a, -a))
sgn = row("sgn", 1, promoted, lambda x: x if x.dtype == bool else np.sign(x), _sign, _sign_gradient)
identity = row("identity", 1, promoted, np.copy, lambda x: x, lambda z, g, x: g, lambda a: a)

maximum = row("maximum", 2, promoted, np.maximum, expr.maximum, lambda z, g, x, y: _either(x >= y, g), dim.maximum)
minimum = row("minimum", 2, promoted, np.minimum, expr.minimum, lambda z, g, x, y: _either(x <= y, g), dim.minimum)
clip = row("clip", 3, promoted, lambda x, a, b: np.where(x < a, a, np.where(x > b, b, x)),
           lambda x, a, b: where(x < a, a, where(x > b, b, x)), _clip_gradient)
switch = row("switch", 3, _chosen, np.where, where, lambda z, g, c, x, y: [None, *_either(c, g)], dim.select)
second = row("second", 2, _of_second, lambda x, y: y, lambda x, y: y, _second_gradient, lambda a, b: b)
# `second` for gradients, whose sizes fit by construction: a rewrite may drop it without hiding a user's mistake.
spread = row("spread", 2, _of_second, lambda x, y: y, lambda x, y: y, _second_gradient)

lt = row("lt", 2, _compared, np.less, _comparing(operator.lt), flat, dim.less)
le = row("le", 2, _compared, np.less_equal, _comparing(operator.le), flat, dim.at_most)
gt = row("gt", 2, _compared, np.greater, _comparing(operator.gt), flat, lambda a, b: dim.less(b, a))
ge = row("ge", 2, _compared, np.greater_equal, _comparing(operator.ge), flat, lambda a, b: dim.at_most(b, a))
eq = row("eq", 2, _compared, np.equal, _comparing(Expr.eq), flat, dim.equal)
neq = row("neq", 2, _compared, np.not_equal, _comparing(Expr.ne), flat, lambda a, b: dim.equal(dim.equal(a, b), 0))
isnan = row("isnan", 1, predicate, np.isnan, lambda x: x.ne(x), flat)
isinf = row("isinf", 1, predicate, np.isinf, _is_infinite, flat)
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

exp = row("exp", 1, floating, np.exp, "exp", slope(lambda z, x: z))
exp2 = row("exp2", 1, floating, np.exp2, "exp2", slope(lambda z, x: z * like(math.log(2), z)))
expm1 = row("expm1", 1, floating, np.expm1, "expm1", slope(lambda z, x: exp(x)))
log = row("log", 1, floating, np.log, "log", inverse_slope(lambda z, x: x))
log2 = row("log2", 1, floating, np.log2, "log2", lambda z, g, x: divided(g, x) * like(1 / math.log(2), z))
log10 = row("log10", 1, floating, np.log10, "log10", lambda z, g, x: divided(g, x) * like(1 / math.log(10), z))
log1p = row("log1p", 1, floating, np.log1p, "log1p", inverse_slope(lambda z, x: 1 + x))
sigmoid = row("sigmoid", 1, real_floating, _sigmoid, elementary.sigmoid, slope(lambda z, x: sigmoid_slope(x)))
softplus = row("softplus", 1, real_floating, lambda x: np.logaddexp(x, 0), elementary.softplus,
               slope(lambda z, x: softplus_slope(x)))

sin = row("sin", 1, floating, np.sin, "sin", slope(lambda z, x: cos(x)))
cos = row("cos", 1, floating, np.cos, "cos", slope(lambda z, x: -sin(x)))
tan = row("tan", 1, floating, np.tan, "tan", slope(lambda z, x: 1 + sqr(z)))
arcsin = row("arcsin", 1, floating, np.arcsin, "asin", inverse_slope(lambda z, x: sqrt(one_minus_square(x))))
arccos = row("arccos", 1, floating, np.arccos, "acos", inverse_slope(lambda z, x: -sqrt(one_minus_square(x))))
arctan = row("arctan", 1, floating, np.arctan, "atan", _arctan_gradient)
arctan2 = row("arctan2", 2, real_floating, np.arctan2, "atan2", _arctan2_gradient)
sinh = row("sinh", 1, floating, np.sinh, "sinh", slope(lambda z, x: cosh(x)))
cosh = row("cosh", 1, floating, np.cosh, "cosh", slope(lambda z, x: sinh(x)))
tanh = row("tanh", 1, floating, np.tanh, "tanh", slope(_tanh_slope))
arcsinh = row("arcsinh", 1, floating, np.arcsinh, "asinh", inverse_slope(_root_of_one_plus_square))
arccosh = row("arccosh", 1, floating, np.arccosh, "acosh", inverse_slope(lambda z, x: sqrt(x - 1) * sqrt(x + 1)))
arctanh = row("arctanh", 1, floating, np.arctanh, "atanh", inverse_slope(lambda z, x: one_minus_square(x)))
deg2rad = row("deg2rad", 1, real_floating, np.deg2rad, lambda x: x * (math.pi / 180),
              lambda z, g, x: g * like(math.pi / 180, z))
rad2deg = row("rad2deg", 1, real_floating, np.rad2deg, lambda x: x * (180 / math.pi),
              lambda z, g, x: g * like(180 / math.pi, z))

# Slopes that would overflow or cancel if they were composed of the rows above, or whose own slopes would.
hypot = row("hypot", 2, real_floating, np.hypot, elementary.hypot,
            lambda z, g, x, y: [weighted(g, divided(side, z)) for side in (x, y)])
one_minus_square = row("one_minus_square", 1, floating, lambda x: (1 - x) * (1 + x), lambda x: (1 - x) * (1 + x),
                       slope(lambda z, x: x * -2))
sigmoid_slope = row("sigmoid_slope", 1, real_floating, _sigmoid_slope, elementary.sigmoid_slope,
                    slope(lambda z, x: -z * tanh(x / 2)))
# The sigmoid, as an op of its own, so that a rewrite never takes a gradient for a hidden layer's activation.
softplus_slope = row("softplus_slope", 1, real_floating, _sigmoid, elementary.sigmoid,
                     slope(lambda z, x: sigmoid_slope(x)))
tanh_slope = row("tanh_slope", 1, real_floating, lambda x: 4 * _sigmoid_slope(x + x),
                 lambda x: 4 * elementary.sigmoid_slope(x + x), slope(lambda z, x: z * -2 * tanh(x)))

# The gradient of x + iy is d/dx - i d/dy, so that the rules above hold for complex numbers as they stand.
real = row("real", 1, _magnitude, np.real, lambda x: x.real, lambda z, g, x: g)
imag = row("imag", 1, _magnitude, np.imag, lambda x: x.imag, lambda z, g, x: complex(0, -g))
conj = row("conj", 1, promoted, np.conj, on_parts.conjugate, lambda z, g, x: conj(g))
complex = row("complex", 2, _from_parts, _complex, expr.pair, lambda z, g, x, y: [real(g), -imag(g)])
# fmt: on


def _cast_gradient(z: Tensor, g: Tensor, x: Tensor) -> Tensor:
    return cast(g, x.dtype) if x.type.element.kind is g.type.element.kind else g


def _cast_row(dtype: str) -> Elemwise:
    signature = all_in(dtype, 1)  # casting the operand is all that there is to do
    return row(f"Cast{{{dtype}}}", 1, lambda _: signature, lambda x: x, lambda x: x, _cast_gradient, lambda a: a)


CASTS = {dtype: _cast_row(dtype) for dtype in DTYPES}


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
        dtypes = {as_tensor_variable(value).dtype for value in values if type(value) not in (int, float)}
        if not (dtypes and dtypes <= HALVES):  # which Python numbers do not widen
            dtypes = {as_tensor_variable(value).dtype for value in values}
        dtype = upcast(*dtypes)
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
