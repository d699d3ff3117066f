"""Special functions, as rows like those of math.py. SciPy gives their NumPy bodies."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from symgraph.dtype import FLOAT64
from symgraph.graph.basic import Variable
from symgraph.kernel.expr import Expr, call, where
from symgraph.ops.autodiff.markers import grad_not_implemented
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.math import cast, exp, like, log, maximum, mul, sqr, switch
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.rows import divided, row, slope, weighted
from symgraph.ops.scalar import Gradient, real_floating
from symgraph.ops.tensor_op import Gradients
from symgraph.ops.type import as_tensor_variable

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_FAR = 2  # from here on, a continued fraction gives `erfc_excess`

NumbersT = TypeVar("NumbersT", np.ndarray, Expr, Tensor)


def _scipy(name: str, *arrays: np.ndarray) -> np.ndarray:
    import scipy.special

    function = getattr(scipy.special, name)
    return np.asarray(function(*[x.astype("float64") for x in arrays]))


def special(name: str, emit: str | None, gradient: Gradient, nin: int = 1) -> Elemwise:
    """The row for SciPy's function `name`. `gradient` is given the inputs in the output's dtype."""

    def in_floats(z: Tensor, g: Tensor, *inputs: Tensor) -> Variable | Gradients:
        return gradient(z, g, *[cast(x, z.dtype) for x in inputs])

    return row(name, nin, real_floating, partial(_scipy, name), emit, in_floats)


def _second_only(name: str, derivative: Callable[[Tensor, Tensor], Tensor]) -> Gradient:
    """The gradient of a function of an order and a point, which has one only for the point."""
    return lambda z, g, order, x: [grad_not_implemented(name, 0, order), weighted(g, derivative(order, x))]


def _over(z: Tensor, x: Tensor, square: Tensor) -> Tensor:
    """z / x for the Bessel functions of order 1. Near 0 it is a series in `square`, which is x * x or its negative."""
    series = as_tensor_variable(like(0, z))
    for k in reversed(range(6)):
        series = series * square + like(0.5 / (4**k * math.factorial(k) * math.factorial(k + 1)), z)
    return switch(abs(x) < 0.25, series, z / x)


def _gamma_density(k: Tensor, x: Tensor) -> Tensor:
    return exp(xlogy0(k - 1, x) - x - gammaln(k))


def _xlogy(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(x == 0, 0, x * np.log(y))


def _fraction(x: NumbersT, first: int = 2) -> NumbersT:
    """1 / (x + 1 / (x + 1.5 / (x + 2 / ...))), or its tail from the term `first`."""
    fraction = x
    for k in range(56 if x.dtype == FLOAT64 else 14, first - 1, -1):
        fraction = x + (k / 2) / fraction
    inverse: NumbersT = 1 / fraction
    return inverse


def _excess_slope(z: Tensor, x: Tensor) -> Tensor:
    return switch(x > _FAR, z * (z - 2 * _fraction(x, first=3)), weighted(erfc_hazard(x), z) - 2)


def _excess(x: np.ndarray) -> np.ndarray:
    return np.where(x > _FAR, _fraction(x), _ERF_SLOPE / _scipy("erfcx", x) - 2 * x)


def _log_erfc(x: np.ndarray) -> np.ndarray:
    far = np.log(_scipy("erfcx", x)) - np.square(x, dtype="float64")
    return np.asarray(np.where(x > 0.5, far, np.log1p(-_scipy("erf", x))))


def _log_half_erfc(x: Expr) -> Expr:
    return where(x > 0, call("log", call("erfcx", x) * 0.5) - x * x, call("log1p", call("erfc", -x) * -0.5))


# These are used by the gradients of rows above their own.
erfc_hazard: Elemwise
erfc_excess: Elemwise
psi: Elemwise
tri_gamma: Elemwise
polygamma: Elemwise
i1: Elemwise
iv: Elemwise
j1: Elemwise
jv: Elemwise

# fmt: off
xlogy0 = row("xlogy0", 2, real_floating, _xlogy, lambda x, y: where(x.eq(0), 0, x * call("log", y)),
             lambda z, g, x, y: [weighted(g, log(y)), weighted(g, divided(x, y))])
xlogx = row("xlogx", 1, real_floating, lambda x: _xlogy(x, x), lambda x: where(x.eq(0), 0, x * call("log", x)),
            slope(lambda z, x: 1 + log(x)))

erf = special("erf", "erf", slope(lambda z, x: like(_ERF_SLOPE, z) * exp(-sqr(x))))
erfc = special("erfc", "erfc", slope(lambda z, x: like(-_ERF_SLOPE, z) * exp(-sqr(x))))
erfcx = special("erfcx", "erfcx", slope(lambda z, x: -z * erfc_excess(x)))
erfinv = special("erfinv", "erfinv", slope(lambda z, x: like(1 / _ERF_SLOPE, z) * exp(sqr(z))))
erfcinv = special("erfcinv", "erfcinv", slope(lambda z, x: like(-1 / _ERF_SLOPE, z) * exp(sqr(z))))

log_erfc = row("log_erfc", 1, real_floating, _log_erfc,
               lambda x: where(x > 0.5, call("log", call("erfcx", x)) - x * x, call("log1p", -call("erf", x))),
               slope(lambda z, x: -erfc_hazard(x)))
log_half_erfc = row("log_half_erfc", 1, real_floating,
                    lambda x: _scipy("log_ndtr", x.astype("float64") * -math.sqrt(2)),
                    _log_half_erfc, slope(lambda z, x: -erfc_hazard(x)))
# The rate at which erfc falls, relative to its value; and what that exceeds 2x by, which far out is about 1 / x.
erfc_hazard = row("erfc_hazard", 1, real_floating, lambda x: _ERF_SLOPE / _scipy("erfcx", x),
                  lambda x: _ERF_SLOPE / call("erfcx", x), slope(lambda z, x: weighted(z, erfc_excess(x))))
erfc_excess = row("erfc_excess", 1, real_floating, _excess,
                  lambda x: where(x > _FAR, _fraction(x), _ERF_SLOPE / call("erfcx", x) - 2 * x),
                  slope(_excess_slope))

gamma = special("gamma", "tgamma", slope(lambda z, x: z * psi(x)))
gammaln = special("gammaln", "gammaln", slope(lambda z, x: psi(x)))
psi = special("psi", "psi", slope(lambda z, x: tri_gamma(x)))
polygamma = special("polygamma", None, lambda z, g, n, x: [None, weighted(g, polygamma(n + 1, x))], 2)
tri_gamma = row("tri_gamma", 1, real_floating, partial(_scipy, "polygamma", np.ones(())), "tri_gamma",
                slope(lambda z, x: polygamma(2, x)))
gammainc = special("gammainc", None, _second_only("gammainc", _gamma_density), 2)
gammaincc = special("gammaincc", None, _second_only("gammaincc", lambda k, x: -_gamma_density(k, x)), 2)

i0 = special("i0", "i0", slope(lambda z, x: i1(x)))
i1 = special("i1", "i1", slope(lambda z, x: i0(x) - _over(z, x, sqr(x))))
iv = special("iv", None, _second_only("iv", lambda v, x: (iv(v - 1, x) + iv(v + 1, x)) / 2), 2)
j0 = special("j0", None, slope(lambda z, x: -j1(x)))
j1 = special("j1", None, slope(lambda z, x: j0(x) - _over(z, x, -sqr(x))))
jv = special("jv", None, _second_only("jv", lambda v, x: (jv(v - 1, x) - jv(v + 1, x)) / 2), 2)
# fmt: on


def gammal(k: TensorLike, x: TensorLike) -> Tensor:
    """The lower incomplete gamma function, which `gammainc` regularises."""
    return gammainc(k, x) * gamma(k)


def gammau(k: TensorLike, x: TensorLike) -> Tensor:
    """The upper incomplete gamma function, which `gammaincc` regularises."""
    return gammaincc(k, x) * gamma(k)


def chi2sf(x: TensorLike, k: TensorLike) -> Tensor:
    """The chance that a chi-squared variable with `k` degrees of freedom exceeds `x`."""
    half = like(0.5, as_tensor_variable(x))
    return gammaincc(mul(k, half), maximum(x, 0) * half)
