"""The real functions that ONNX lacks, or that runtimes have only for float32, as formulas of those that it has.

They are written to keep their relative precision, since old programs mostly compute in float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

import symgraph.tensor as T
from symgraph.onnx.pieces import like
from symgraph.ops.methods import Tensor
from symgraph.tensor import nnet

_CENTRE = 3.0  # of the map that takes the positive numbers to (-1, 1)
_SHIFT = 12  # from here on, Stirling's series has converged
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


def _polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """The lowest power comes first."""
    total = like(coefficients[-1], x)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + like(coefficient, x)
    return total


def _log1p(x: Tensor) -> Tensor:
    """The quotient undoes the rounding of 1 + x."""
    rounded = 1 + x
    return T.switch(T.eq(rounded, 1) | T.eq(x, np.inf), x, T.log(rounded) * (x / (rounded - 1)))


def _expm1(x: Tensor) -> Tensor:
    series = x * _polynomial([1 / math.factorial(k + 1) for k in range(6 if x.dtype == "float32" else 12)], x)
    return T.switch(abs(x) < 0.25, series, T.exp(x) - 1)


def _sigmoid(x: Tensor) -> Tensor:
    small = T.exp(-abs(x))
    return T.switch(x < 0, small, 1) / (1 + small)


def _arctan(x: Tensor) -> Tensor:
    """The float32 angle, plus the tangent of what it is short by."""
    x = T.clip(x, -1e30, 1e30)
    guess = like(T.arctan(T.cast(x, "float32")), x)
    return guess + (x * T.cos(guess) - T.sin(guess)) / (T.cos(guess) + x * T.sin(guess))


def _is_negative(x: Tensor) -> Tensor:
    """Also of -0.0."""
    return (x < 0) | (1 / x < 0)


def _copysign(x: Tensor, y: Tensor) -> Tensor:
    return abs(x) * T.switch(_is_negative(y), -1, 1)


def _arctan2(y: Tensor, x: Tensor) -> Tensor:
    slope = T.switch(T.eq(abs(y), abs(x)), T.neq(y, 0), abs(y / x))
    return _copysign(T.switch(_is_negative(x), math.pi - T.arctan(slope), T.arctan(slope)), y)


def _hypot(x: Tensor, y: Tensor) -> Tensor:
    large = T.maximum(abs(x), abs(y))
    length = large * T.sqrt(1 + T.sqr(T.minimum(abs(x), abs(y)) / large))
    return T.switch(T.isinf(x) | T.isinf(y), np.inf, T.switch(T.eq(large, 0), 0, length))


def _arcsinh(x: Tensor) -> Tensor:
    a = abs(x)
    return T.sgn(x) * T.switch(a > 1e10, T.log(a) + math.log(2), T.log1p(a + a * a / (1 + T.sqrt(1 + a * a))))


def _away_from_zero(x: Tensor) -> Tensor:
    return T.switch(T.eq(abs(x - T.trunc(x)), 0.5), T.trunc(x) + T.sgn(x), T.round_half_to_even(x))


@cache
def _erfcx_coefficients() -> list[float]:
    def smooth(t: np.ndarray) -> np.ndarray:
        x = _CENTRE * (1 - t) / (1 + t)
        return np.asarray(special.erfcx(x) * (x + _CENTRE))

    return list(Chebyshev.interpolate(smooth, 24).convert(kind=Polynomial).coef)


def _erfcx_of_size(x: Tensor) -> Tensor:
    """erfcx(|x|)."""
    shifted = abs(x) + _CENTRE
    return _polynomial(_erfcx_coefficients(), 2 * _CENTRE / shifted - 1) / shifted


def _erfc(x: Tensor) -> Tensor:
    if x.dtype == "float32":  # as in a GELU, which runtimes then recognise
        return 1 + T.erf(-x)
    tail = _erfcx_of_size(x) * T.exp(-x * x)
    return T.switch(x < 0, 2 - tail, tail)


def _erf(x: Tensor) -> Tensor:
    terms = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(13)]
    return T.switch(abs(x) < 0.5, x * _polynomial(terms, x * x), T.sgn(x) * (1 - T.erfc(abs(x))))


def _log_erfc(x: Tensor) -> Tensor:
    return T.switch(x < 0.5, T.log1p(-T.erf(x)), T.log(_erfcx_of_size(x)) - x * x)


def _log_half_erfc(x: Tensor) -> Tensor:
    tail = _erfcx_of_size(x) / 2
    return T.switch(x < 0, T.log1p(-tail * T.exp(-x * x)), T.log(tail) - x * x)


def _erfcinv_of_tail(y: Tensor) -> Tensor:
    """For y up to 1, by Newton's method on log(erfc(x)), which is concave."""
    target = T.log(y)
    x = T.sqrt(-target)
    for _ in range(6):
        scaled = _erfcx_of_size(x)
        x = x + (T.log(scaled) - x * x - target) * scaled * like(math.sqrt(math.pi) / 2, y)
    return T.switch(T.eq(y, 0), np.inf, x)


def _erfcinv(y: Tensor) -> Tensor:
    return T.sgn(1 - y) * _erfcinv_of_tail(T.minimum(y, 2 - y))


def _erfinv(y: Tensor) -> Tensor:
    """Near 0, a step on erf itself restores what rounding 1 - y loses."""
    x = T.erfcinv(1 - y)
    return T.switch(abs(y) < 0.5, x - (T.erf(x) - y) * T.exp(x * x) * like(math.sqrt(math.pi) / 2, y), x)


def _in_doubles(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """For a formula whose terms cancel."""
    return lambda x: function(T.cast(x, "float64"))


def _angle(x: Tensor) -> Tensor:
    """pi * x, less whole half turns."""
    return like(math.pi, x) * (x - T.round_half_to_even(x))


def _gammaln(x: Tensor) -> Tensor:
    z = T.switch(x < 0, 1 - x, x)
    far = T.switch(z < _SHIFT, z + _SHIFT, z)
    series = _polynomial([b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)], 1 / (far * far)) / far
    value = (far - 0.5) * (T.log(far) - 1) + like(math.log(2 * math.pi) / 2 - 0.5, x) + series
    value -= T.switch(z < _SHIFT, T.log(T.mul(*[z + k for k in range(_SHIFT)])), 0)
    value = T.switch(T.eq(z, 1) | T.eq(z, 2), 0, value)
    return T.switch(x < 0, T.log(like(math.pi, x) / abs(T.sin(_angle(x)))) - value, value)


def _betaln(a: Tensor, b: Tensor) -> Tensor:
    a = T.cast(a, "float64")
    b = T.cast(b, "float64")
    return T.gammaln(a) + T.gammaln(b) - T.gammaln(a + b)


def _gamma(x: Tensor) -> Tensor:
    sign = T.switch(x < 0, T.switch(T.eq(x, T.floor(x)), np.nan, 1 - 2 * (T.floor(x) % 2)), 1)
    return sign * T.exp(T.gammaln(x))


def _psi(x: Tensor) -> Tensor:
    z = T.switch(x < 0, 1 - x, x)
    far = z + _SHIFT
    series = _polynomial([0, *[b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)]], 1 / (far * far))
    value = T.log(far) - 0.5 / far - series - T.add(*[1 / (z + k) for k in range(_SHIFT)])
    return T.switch(x < 0, value - like(math.pi, x) / T.tan(_angle(x)), value)


def _strong(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda x, y: T.switch(T.eq(x, 0), x, function(x, y))


def _sigmoid_slope(x: Tensor) -> Tensor:
    small = T.exp(-abs(x))
    return small / T.sqr(1 + small)


FORMULAS: dict[str, Callable[..., Tensor]] = {
    "arccos": lambda x: T.arctan2(T.sqrt((1 - x) * (1 + x)), x),
    "arccosh": lambda x: T.log1p(x - 1 + T.sqrt(x - 1) * T.sqrt(x + 1)),
    "arcsin": lambda x: T.arctan(x / T.sqrt((1 - x) * (1 + x))),
    "arcsinh": _arcsinh,
    "arctan": _arctan,
    "arctan2": _arctan2,
    "arctanh": lambda x: (T.log1p(x) - T.log1p(-x)) / 2,
    "betaln": _betaln,
    "cbrt": lambda x: T.sgn(x) * abs(x) ** (1 / 3),
    "clip": lambda x, low, high: T.switch(x < low, low, T.switch(x > high, high, x)),
    "conj": lambda x: x,
    "copysign": _copysign,
    "cosh": lambda x: (T.exp(x) + T.exp(-x)) / 2,
    "deg2rad": lambda x: x * (math.pi / 180),
    "erf": _erf,
    "erfc": _erfc,
    "erfcinv": _in_doubles(_erfcinv),
    "erfinv": _in_doubles(_erfinv),
    "erfcx": lambda x: T.switch(x < 0, 2 * T.exp(x * x) - _erfcx_of_size(x), _erfcx_of_size(x)),
    "exp2": lambda x: like(2, x) ** x,
    "expm1": _expm1,
    "gamma": _in_doubles(_gamma),
    "gammaln": _in_doubles(_gammaln),
    "gap": lambda x, y: T.switch(T.eq(x, y), 0, x - y),
    "hypot": _hypot,
    "imag": T.zeros_like,
    "log10": lambda x: T.log(x) / math.log(10),
    "log1mexp": lambda x: T.switch(x > -math.log(2), T.log(-T.expm1(x)), T.log1p(-T.exp(x))),
    "log1p": _log1p,
    "log2": lambda x: T.log(x) / math.log(2),
    "log_erfc": _log_erfc,
    "log_half_erfc": _log_half_erfc,
    "log_ndtr": lambda x: _log_half_erfc(x * -math.sqrt(0.5)),
    "log_sigmoid": lambda x: -nnet.softplus(-x),
    "log_softplus": lambda x: T.switch(x < -37, x, T.log(nnet.softplus(x))),
    "logaddexp": lambda x, y: T.maximum(x, y) + T.log1p(T.exp(T.switch(T.eq(x, y), 0, -abs(x - y)))),
    "masked_mul": lambda x, y: T.switch(T.eq(x, 0) | T.eq(y, 0), 0, x * y),
    "ndtr": lambda x: T.erfc(x * -math.sqrt(0.5)) / 2,
    "ndtri": lambda y: T.erfcinv(2 * y) * -math.sqrt(2),
    "normal_density": lambda x: T.exp(x * x * -0.5) / math.sqrt(2 * math.pi),
    "odds": lambda x: 1 / T.expm1(0 - x),
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "peak_of": lambda x: T.switch(T.isinf(x), 0, x),
    "psi": _in_doubles(_psi),
    "rad2deg": lambda x: x * (180 / math.pi),
    "real": lambda x: x,
    "round_half_away_from_zero": _away_from_zero,
    "shifted_exp": lambda x, peak: T.exp(x - peak),
    "sigmoid": _sigmoid,
    "sigmoid_slope": _sigmoid_slope,
    "sinh": lambda x: (T.expm1(x) - T.expm1(-x)) / 2,
    "softplus": lambda x: T.maximum(x, 0) + T.log1p(T.exp(-abs(x))),
    "softplus_slope": nnet.sigmoid,
    "softsign": lambda x: x / (1 + abs(x)),
    "sqr": lambda x: x * x,
    "strong_div": _strong(T.true_div),
    "strong_mul": _strong(T.mul),
    "tan": lambda x: T.sin(x) / T.cos(x),
    "tanh_slope": lambda x: 4 * _sigmoid_slope(x + x),
    "trunc": lambda x: T.switch(x < 0, T.ceil(x), T.floor(x)),
    "xlogx": lambda x: T.switch(T.eq(x, 0), 0, x * T.log(x)),
    "xlogy0": lambda x, y: T.switch(T.eq(x, 0), 0, x * T.log(y)),
}
