"""Special functions, as rows like those of math.py. SciPy gives their NumPy bodies."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from symgraph.graph.basic import Variable
from symgraph.kernel.expr import call, where
from symgraph.ops.autodiff.markers import grad_not_implemented
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.math import cast, eq, exp, like, log, maximum, mul, row, sqr, switch
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.scalar import Gradient, real_floating
from symgraph.ops.tensor_op import Gradients
from symgraph.ops.type import as_tensor_variable

_ERF_SLOPE = 2 / math.sqrt(math.pi)


def special(name: str, emit: str | None, gradient: Gradient, nin: int = 1) -> Elemwise:
    """The row for SciPy's function `name`. `gradient` is given the inputs in the output's dtype."""

    def compute(*arrays: np.ndarray) -> np.ndarray:
        import scipy.special

        function = getattr(scipy.special, name)
        return np.asarray(function(*[x.astype("float64") for x in arrays]))

    def in_floats(z: Tensor, g: Tensor, *inputs: Tensor) -> Variable | Gradients:
        return gradient(z, g, *[cast(x, z.dtype) for x in inputs])

    return row(name, nin, real_floating, compute, emit, in_floats)


def _second_only(name: str, slope: Callable[[Tensor, Tensor], Tensor]) -> Gradient:
    """The gradient of a function of an order and a point, which has one only for the point."""
    return lambda z, g, order, x: [grad_not_implemented(name, 0, order), g * slope(order, x)]


def _over(z: Tensor, x: Tensor) -> Tensor:
    """z / x for the Bessel functions of order 1, which tends to 1/2 at 0."""
    return switch(eq(x, 0), like(0.5, z), z / switch(eq(x, 0), 1, x))


def _gamma_density(k: Tensor, x: Tensor) -> Tensor:
    return exp(xlogy0(k - 1, x) - x - gammaln(k))


def _xlogy(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(x == 0, 0, x * np.log(y))


# These are used by the gradients of rows above their own.
psi: Elemwise
tri_gamma: Elemwise
polygamma: Elemwise
i1: Elemwise
iv: Elemwise
j1: Elemwise
jv: Elemwise

# fmt: off
xlogy0 = row("xlogy0", 2, real_floating, _xlogy, lambda x, y: where(x.eq(0), 0, x * call("log", y)),
             lambda z, g, x, y: [g * log(y), g * x / switch(eq(x, 0) & eq(y, 0), 1, y)])
xlogx = row("xlogx", 1, real_floating, lambda x: _xlogy(x, x), lambda x: where(x.eq(0), 0, x * call("log", x)),
            lambda z, g, x: g * (1 + log(x)))

erf = special("erf", "erf", lambda z, g, x: g * like(_ERF_SLOPE, z) * exp(-sqr(x)))
erfc = special("erfc", "erfc", lambda z, g, x: g * like(-_ERF_SLOPE, z) * exp(-sqr(x)))
erfcx = special("erfcx", "erfcx", lambda z, g, x: g * (2 * x * z - like(_ERF_SLOPE, z)))
erfinv = special("erfinv", "erfinv", lambda z, g, x: g * like(1 / _ERF_SLOPE, z) * exp(sqr(z)))
erfcinv = special("erfcinv", "erfcinv", lambda z, g, x: g * like(-1 / _ERF_SLOPE, z) * exp(sqr(z)))

gamma = special("gamma", "tgamma", lambda z, g, x: g * z * psi(x))
gammaln = special("gammaln", "gammaln", lambda z, g, x: g * psi(x))
psi = special("psi", "psi", lambda z, g, x: g * tri_gamma(x))
polygamma = special("polygamma", None, lambda z, g, n, x: [None, g * polygamma(n + 1, x)], 2)
tri_gamma = row("tri_gamma", 1, real_floating, lambda x: polygamma.scalar_op.numpy(np.ones(()), x), "tri_gamma",
                lambda z, g, x: g * polygamma(2, x))
gammainc = special("gammainc", None, _second_only("gammainc", _gamma_density), 2)
gammaincc = special("gammaincc", None, _second_only("gammaincc", lambda k, x: -_gamma_density(k, x)), 2)

i0 = special("i0", "i0", lambda z, g, x: g * i1(x))
i1 = special("i1", "i1", lambda z, g, x: g * (i0(x) - _over(z, x)))
iv = special("iv", None, _second_only("iv", lambda v, x: (iv(v - 1, x) + iv(v + 1, x)) / 2), 2)
j0 = special("j0", None, lambda z, g, x: -g * j1(x))
j1 = special("j1", None, lambda z, g, x: g * (j0(x) - _over(z, x)))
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
