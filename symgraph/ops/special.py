"""Special functions, as rows like those of math.py. SciPy gives their NumPy bodies."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from symgraph.dtype import FLOAT64
from symgraph.graph.basic import Variable
from symgraph.kernel.expr import Expr, call, where
from symgraph.ops import special_arrays
from symgraph.ops.autodiff.markers import grad_not_implemented
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.math import cast, exp, like, log, log1p, maximum, mul, sgn, sqr, switch
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.rows import divided, inverse_slope, row, slope, weighted
from symgraph.ops.scalar import Gradient, real_floating
from symgraph.ops.special_arrays import PARAMETERS, from_scipy
from symgraph.ops.tensor_op import Gradients
from symgraph.ops.type import as_tensor_variable

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_FAR = 2  # from here on, a continued fraction gives `erfc_excess`

NumbersT = TypeVar("NumbersT", np.ndarray, Expr, Tensor)


def special(name: str, emit: str | None, gradient: Gradient, nin: int = 1) -> Elemwise:
    """The row for SciPy's function `name`. `gradient` is given the inputs in the output's dtype."""
    return row(name, nin, real_floating, partial(from_scipy, name), emit, _in_floats(gradient))


def _second_only(name: str, derivative: Callable[[Tensor, Tensor], Tensor]) -> Gradient:
    """The gradient of a function of an order and a point, which has one only for the point."""
    return lambda z, g, order, x: [grad_not_implemented(name, 0, order), weighted(g, derivative(order, x))]


def _over(z: Tensor, x: Tensor, square: Tensor) -> Tensor:
    """z / x for the Bessel functions of order 1. Near 0 it is a series in `square`, which is x * x or its negative."""
    series = as_tensor_variable(like(0, z))
    for k in reversed(range(6)):
        series = series * square + like(0.5 / (4**k * math.factorial(k) * math.factorial(k + 1)), z)
    return switch(abs(x) < 0.25, series, z / x)


def _in_floats(gradient: Gradient) -> Gradient:
    return lambda z, g, *inputs: gradient(z, g, *[cast(x, z.dtype) for x in inputs])


def _log_ndtr_curvature(z: Tensor, x: Tensor) -> Tensor:
    root_half = like(math.sqrt(0.5), z)
    return -weighted(z, erfc_excess(x * -root_half) * root_half)


def _i1e_over(x: Tensor) -> Tensor:
    """i1e(x) / x."""
    return switch(abs(x) < 0.25, _over(i1(x), x, sqr(x)) * exp(-abs(x)), i1e(x) / x)


def _betaln_gradient(z: Tensor, g: Tensor, a: Tensor, b: Tensor) -> Gradients:
    return [-weighted(g, psi_gap(a, b)), -weighted(g, psi_gap(b, a))]


def _psi_gap_gradient(z: Tensor, g: Tensor, a: Tensor, b: Tensor) -> Gradients:
    return [weighted(g, tri_gamma(a + b) - tri_gamma(a)), weighted(g, tri_gamma(a + b))]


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
    return np.where(x > _FAR, _fraction(x), _ERF_SLOPE / from_scipy("erfcx", x) - 2 * x)


def _log_erfc(x: np.ndarray) -> np.ndarray:
    far = np.log(from_scipy("erfcx", x)) - np.square(x, dtype="float64")
    return np.asarray(np.where(x > 0.5, far, np.log1p(-from_scipy("erf", x))))


def _log_half_erfc(x: Expr) -> Expr:
    return where(x > 0, call("log", call("erfcx", x) * 0.5) - x * x, call("log1p", call("erfc", -x) * -0.5))


# These are used by the gradients of rows above their own.
bessel_gap: Elemwise
erfc_hazard: Elemwise
erfc_excess: Elemwise
log_ndtr_slope: Elemwise
normal_density: Elemwise
psi: Elemwise
tri_gamma: Elemwise
polygamma: Elemwise
i1: Elemwise
i1e: Elemwise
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
                    lambda x: from_scipy("log_ndtr", x.astype("float64") * -math.sqrt(2)),
                    _log_half_erfc, slope(lambda z, x: -erfc_hazard(x)))
# The rate at which erfc falls, relative to its value; and what that exceeds 2x by, which far out is about 1 / x.
erfc_hazard = row("erfc_hazard", 1, real_floating, lambda x: _ERF_SLOPE / from_scipy("erfcx", x),
                  lambda x: _ERF_SLOPE / call("erfcx", x), slope(lambda z, x: weighted(z, erfc_excess(x))))
erfc_excess = row("erfc_excess", 1, real_floating, _excess,
                  lambda x: where(x > _FAR, _fraction(x), _ERF_SLOPE / call("erfcx", x) - 2 * x),
                  slope(_excess_slope))

ndtr = special("ndtr", "ndtr", slope(lambda z, x: normal_density(x)))
log_ndtr = special("log_ndtr", "log_ndtr", slope(lambda z, x: log_ndtr_slope(x)))
ndtri = row("ndtri", 1, real_floating, partial(from_scipy, "ndtri"),
            lambda p: 0 - call("erfcinv", p + p) * math.sqrt(2), inverse_slope(lambda z, p: normal_density(z)))
normal_density = row("normal_density", 1, real_floating, special_arrays.normal_density, "normal_density",
                     slope(lambda z, x: -weighted(z, x)))
log_ndtr_slope = row("log_ndtr_slope", 1, real_floating, special_arrays.log_ndtr_slope, "log_ndtr_slope",
                     slope(_log_ndtr_curvature))

gamma = special("gamma", "gamma", slope(lambda z, x: z * psi(x)))
gammaln = special("gammaln", "gammaln", slope(lambda z, x: psi(x)))
psi = special("psi", "psi", slope(lambda z, x: tri_gamma(x)))
polygamma = special("polygamma", "polygamma", lambda z, g, n, x: [None, weighted(g, polygamma(n + 1, x))], 2)
tri_gamma = row("tri_gamma", 1, real_floating, partial(from_scipy, "polygamma", np.ones(())), "tri_gamma",
                slope(lambda z, x: polygamma(2, x)))
betaln = special("betaln", "betaln", _betaln_gradient, 2)
# psi(a + b) - psi(a), whose kernel keeps its digits where b is much the smaller.
psi_gap = row("psi_gap", 2, real_floating, special_arrays.psi_gap, "psi_gap", _in_floats(_psi_gap_gradient))

i0 = special("i0", "i0", slope(lambda z, x: i1(x)))
i1 = special("i1", "i1", slope(lambda z, x: i0(x) - _over(z, x, sqr(x))))
i0e = special("i0e", "i0e", slope(lambda z, x: -sgn(x) * bessel_gap(x)))
i1e = special("i1e", "i1e", slope(lambda z, x: bessel_gap(x) - _i1e_over(x)))
# i0e(|x|) - i1e(|x|), which would cancel for a large x.
bessel_gap = row("bessel_gap", 1, real_floating, special_arrays.bessel_gap, "bessel_gap",
                 slope(lambda z, x: sgn(x) * (_i1e_over(x) - 2 * z)))
iv = special("iv", "iv", _second_only("iv", lambda v, x: (iv(v - 1, x) + iv(v + 1, x)) / 2), 2)
j0 = special("j0", "j0", slope(lambda z, x: -j1(x)))
j1 = special("j1", "j1", slope(lambda z, x: j0(x) - _over(z, x, -sqr(x))))
jv = special("jv", "jv", _second_only("jv", lambda v, x: (jv(v - 1, x) - jv(v + 1, x)) / 2), 2)
# fmt: on


# The incomplete gamma and beta functions have two derivatives by their parameters, and any number by x.


def _score(by: str, inputs: Sequence[Tensor]) -> Tensor:
    """The derivative of the density by one or two parameters, over the density."""
    *parameters, x = inputs
    a = parameters[0]
    b = parameters[-1]
    is_beta = len(parameters) == 2
    if by == "a":
        return log(x) + (psi_gap(a, b) if is_beta else -psi(a))
    if by == "b":
        return log1p(-x) + psi_gap(b, a)
    score = _score(by[0], inputs) * _score(by[1], inputs)
    if is_beta:
        score += tri_gamma(a + b)
    return score - tri_gamma(parameters[PARAMETERS.index(by[0])]) if by[0] == by[1] else score


def _density_gradient(z: Tensor, g: Tensor, *inputs: Tensor) -> Gradients:
    *parameters, x = inputs
    a = parameters[0]
    decay = divided(parameters[1] - 1, 1 - x) if len(parameters) == 2 else 1
    scores = [_score(letter, inputs) for letter in PARAMETERS[: len(parameters)]]
    return [weighted(g, weighted(z, score)) for score in (*scores, divided(a - 1, x) - decay)]


def _tail_gradient(name: str, by: str, sign: int, z: Tensor, g: Tensor, *inputs: Tensor) -> Gradients:
    """For `sign` times the derivative of the function `name` by the parameters `by`."""
    g = g if sign > 0 else -g
    terms: list[Variable | None] = []
    for k, parameter in enumerate(inputs[:-1]):
        further = _DERIVATIVES.get((name, "".join(sorted(by + PARAMETERS[k]))))
        if further is None:
            terms.append(grad_not_implemented(name, k, parameter, "It has only two derivatives by its parameters."))
        else:
            terms.append(weighted(g, further(*inputs)))
    density = (gamma_density if name == "gammainc" else beta_density)(*inputs)
    return [*terms, weighted(g, weighted(density, _score(by, inputs)) if by else density)]


def _derivative_row(name: str, nin: int, by: str) -> Elemwise:
    gradient = _in_floats(partial(_tail_gradient, name, by, 1))
    return row(
        f"{name}_{by}", nin, real_floating, partial(special_arrays.derivative, name, by), f"{name}_{by}", gradient
    )


_DERIVATIVES = {
    **{("gammainc", by): _derivative_row("gammainc", 2, by) for by in ("a", "aa")},
    **{("betainc", by): _derivative_row("betainc", 3, by) for by in ("a", "b", "aa", "ab", "bb")},
}
gamma_density = row(
    "gamma_density", 2, real_floating, special_arrays.gamma_density, "gamma_density", _in_floats(_density_gradient)
)
beta_density = row(
    "beta_density", 3, real_floating, special_arrays.beta_density, "beta_density", _in_floats(_density_gradient)
)
gammainc = special("gammainc", "gammainc", partial(_tail_gradient, "gammainc", "", 1), 2)
gammaincc = special("gammaincc", "gammaincc", partial(_tail_gradient, "gammainc", "", -1), 2)
betainc = special("betainc", "betainc", partial(_tail_gradient, "betainc", "", 1), 3)
betaincc = special("betaincc", "betaincc", partial(_tail_gradient, "betainc", "", -1), 3)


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
