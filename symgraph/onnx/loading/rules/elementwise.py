"""Functions of each element."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

import symgraph.tensor as T
from symgraph.onnx.loading.broadcasting import broadcast
from symgraph.onnx.loading.call import RULES, Call, Rule, axis_of, rule
from symgraph.onnx.pieces import along, like, scalar, widened
from symgraph.onnx.standard import dtype_of
from symgraph.ops.arrays.elementwise import fmod as c_remainder
from symgraph.ops.arrays.elementwise import left_shift, right_shift
from symgraph.ops.methods import Tensor
from symgraph.tensor import nnet

UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": T.abs_, "Acos": T.arccos, "Acosh": T.arccosh, "Asin": T.arcsin, "Asinh": T.arcsinh, "Atan": T.arctan,
    "Atanh": T.arctanh, "BitwiseNot": T.invert, "Ceil": T.ceil, "Cos": T.cos, "Cosh": T.cosh, "Erf": T.erf,
    "Exp": T.exp, "Expm1": T.expm1, "Floor": T.floor, "Log": T.log, "Log1p": T.log1p, "Neg": T.neg, "Not": T.invert,
    "Reciprocal": T.inv, "Round": T.round_half_to_even, "Sigmoid": nnet.sigmoid, "Sign": T.sgn, "Sin": T.sin,
    "Sinh": T.sinh, "Softplus": nnet.softplus, "Softsign": nnet.softsign, "Sqrt": T.sqrt, "Tan": T.tan, "Tanh": T.tanh,
}  # fmt: skip
BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": T.add, "And": T.and_, "BitwiseAnd": T.and_, "BitwiseOr": T.or_, "BitwiseXor": T.xor, "Equal": T.eq,
    "Greater": T.gt, "GreaterOrEqual": T.ge, "Less": T.lt, "LessOrEqual": T.le, "Max": T.maximum, "Min": T.minimum,
    "Mul": T.mul, "Or": T.or_, "Sub": T.sub, "Sum": T.add, "Xor": T.xor,
}  # fmt: skip


def _unary(function: Callable[[Tensor], Tensor]) -> Rule:
    return lambda c, x: T.cast(function(x), x.dtype)


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Rule:
    return lambda c, *operands, **old: reduce(function, _operands(c, *operands, **old))


RULES.update({name: _unary(function) for name, function in UNARY.items()})
RULES.update({name: _binary(function) for name, function in BINARY.items()})


def _operands(c: Call, *operands: Tensor, **old: int) -> list[Tensor]:
    """Before opset 7, an attribute `axis` said where the second operand's axes lie among the first's."""
    if old.get("broadcast") and "axis" in old:
        a, b = operands
        operands = (a, along(b, axis_of(old["axis"], a.ndim), a.ndim))
    return broadcast(c, *operands)


@rule("Identity")
def identity(c: Call, x: Tensor) -> Tensor:
    return x


@rule("Cast")
def cast(c: Call, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """The options are for 8-bit floats."""
    return T.cast(x, dtype_of(to))


@rule("CastLike")
def cast_like(c: Call, x: Tensor, model: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return T.cast(x, model.dtype)


@rule("Div")
def divide(c: Call, a: Tensor, b: Tensor, **old: int) -> Tensor:
    """Integers round towards zero."""
    a, b = _operands(c, a, b, **old)
    if a.type.element.is_float:
        return a / b
    quotient = a // b
    if c.is_natural(a) and c.is_natural(b):
        return quotient
    return T.switch(quotient < 0, T.switch(T.eq(quotient * b, a), quotient, quotient + like(1, a)), quotient)


@rule("Mod")
def mod(c: Call, a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    a, b = broadcast(c, a, b)
    return T.cast(c_remainder(a, b) if fmod else a % b, a.dtype)


@rule("Pow")
def power(c: Call, x: Tensor, exponent: Tensor, **old: int) -> Tensor:
    if all(size == 1 for size in c.shape(exponent)):
        exponent = c.setting(exponent)
    if x.type.element.is_float:
        exponent = T.cast(exponent, widened(x).dtype)
    return T.cast(T.pow(*_operands(c, x, exponent, **old)), x.dtype)


@rule("BitShift")
def bit_shift(c: Call, x: Tensor, places: Tensor, *, direction: str) -> Tensor:
    return {"LEFT": left_shift, "RIGHT": right_shift}[direction](*broadcast(c, x, places))


@rule("Mean")
def mean(c: Call, *operands: Tensor) -> Tensor:
    total: Tensor = reduce(T.add, broadcast(c, *operands))
    return total / like(len(operands), total)


@rule("Where")
def where(c: Call, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return T.switch(*broadcast(c, condition, a, b))


@rule("Clip")
def clip(c: Call, x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    for function, bound in [(T.maximum, min), (T.minimum, max)]:
        if bound is not None:
            x = function(x, scalar(c.setting(bound)) if isinstance(bound, Tensor) else like(bound, x))
    return x


@rule("IsNaN")
def is_nan(c: Call, x: Tensor) -> Tensor:
    return T.isnan(x)


@rule("IsInf")
def is_inf(c: Call, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    below = T.eq(x, like(-np.inf if detect_negative else np.nan, x))
    return below | T.eq(x, like(np.inf if detect_positive else np.nan, x))


# Activations. Most have function bodies, but only from opset 18 or so.


@rule("Relu")
def relu(c: Call, x: Tensor) -> Tensor:
    """At 0 it passes back no gradient, as in the libraries that models come from."""
    return T.switch(x <= 0, like(0, x), x)


@rule("LeakyRelu")
def leaky_relu(c: Call, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return T.switch(x > 0, x, x * like(alpha, x))


@rule("PRelu")
def parametric_relu(c: Call, x: Tensor, slope: Tensor) -> Tensor:
    if c.opset < 7 and slope.ndim == 1 and x.ndim > 1:
        slope = along(slope, 1, x.ndim)
    x, slope = broadcast(c, x, slope)
    return T.switch(x > 0, x, x * slope)


@rule("ThresholdedRelu")
def thresholded_relu(c: Call, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return T.switch(x > like(alpha, x), x, like(0, x))


@rule("Elu")
def elu(c: Call, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return T.switch(x > 0, x, T.expm1(x) * like(alpha, x))


@rule("Selu")
def selu(c: Call, x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    return elu(c, x, alpha=alpha) * like(gamma, x)


@rule("HardSigmoid")
def hard_sigmoid(c: Call, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return T.clip(x * like(alpha, x) + like(beta, x), like(0, x), like(1, x))


@rule("Gelu")
def gelu(c: Call, x: Tensor, *, approximate: str = "none") -> Tensor:
    return nnet.gelu(x, approximate)
