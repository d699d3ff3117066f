"""The elementwise functions that stable forms are made of. Their gradients are again stable forms."""

from __future__ import annotations

import math

import numpy as np

from symgraph.kernel import expr
from symgraph.kernel.expr import Expr, call, where
from symgraph.kernel.functions import elementary
from symgraph.ops.elemwise import Elemwise
from symgraph.ops.math import cast, exp, flat, softplus_slope
from symgraph.ops.methods import Tensor
from symgraph.ops.rows import row, slope, weighted
from symgraph.ops.scalar import real_floating
from symgraph.ops.tensor_op import Gradients

_LOG_HALF = -math.log(2)
_FAR_LEFT = -40  # below it, softplus(x) is exp(x) to the last digit


def _gap(a: Expr, b: Expr) -> Expr:
    return where(a.eq(b), 0, a - b)


def _softplus_of_negative(x: Expr) -> Expr:
    """softplus(-|x|)."""
    return call("log1p", call("decay", -abs(x)))


def _log_softplus(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.where(x < _FAR_LEFT, x, np.log(np.logaddexp(x, 0))))


def _logaddexp_gradient(z: Tensor, g: Tensor, a: Tensor, b: Tensor) -> Gradients:
    lead = gap(cast(a, z.dtype), b)
    return [weighted(g, softplus_slope(lead)), weighted(g, softplus_slope(-lead))]


odds: Elemwise  # used by the gradient of a row above its own

log_sigmoid = row(
    "log_sigmoid",
    nin=1,
    rule=real_floating,
    numpy=lambda x: -np.logaddexp(-x, 0),
    emit=lambda x: where(x < 0, x, 0) - _softplus_of_negative(x),
    gradient=slope(lambda z, x: softplus_slope(-x)),
)
log_sigmoid.__doc__ = "log(sigmoid(x))."

# a - b, and 0 for equal infinities.
gap = row(
    "gap",
    nin=2,
    rule=real_floating,
    numpy=lambda a, b: np.where(a == b, 0, a - b),
    emit=_gap,
    gradient=lambda z, g, a, b: [g, -g],
)
logaddexp = row(
    "logaddexp",
    nin=2,
    rule=real_floating,
    numpy=np.logaddexp,
    emit=lambda a, b: expr.maximum(a, b) + _softplus_of_negative(_gap(a, b)),
    gradient=_logaddexp_gradient,
)
logaddexp.__doc__ = "log(exp(a) + exp(b))."

log1mexp = row(
    "log1mexp",
    nin=1,
    rule=real_floating,
    numpy=lambda x: np.where(x > _LOG_HALF, np.log(-np.expm1(x)), np.log1p(-np.exp(x))),
    emit=lambda x: where(x > _LOG_HALF, call("log", -call("expm1", x)), call("log1p", -call("exp", x))),
    gradient=slope(lambda z, x: -odds(x)),
)
log1mexp.__doc__ = "log(1 - exp(x)), for x up to 0."

# p / (1 - p), for p = exp(x).
odds = row(
    "odds",
    nin=1,
    rule=real_floating,
    numpy=lambda x: 1 / np.expm1(0 - x),
    emit=lambda x: 1 / call("expm1", 0 - x),
    gradient=slope(lambda z, x: z * (1 + z)),
)

log_softplus = row(
    "log_softplus",
    nin=1,
    rule=real_floating,
    numpy=_log_softplus,
    emit=lambda x: where(x < _FAR_LEFT, x, call("log", elementary.softplus(x))),
    gradient=slope(lambda z, x: exp(log_sigmoid(x) - z)),
)

# The exponent that is taken out of a sum. It counts as a constant, and is 0 in place of an infinity.
peak_of = row(
    "peak_of",
    nin=1,
    rule=real_floating,
    numpy=lambda x: np.nan_to_num(x, nan=np.nan, posinf=0, neginf=0),
    emit=lambda x: where(abs(x).eq(math.inf), 0, x),
    gradient=flat,
)
# exp(x - peak), as a term of such a sum. It is an op of its own so that the sum is not stabilised again.
shifted_exp = row(
    "shifted_exp",
    nin=2,
    rule=real_floating,
    numpy=lambda x, peak: np.exp(x - peak),
    emit=lambda x, peak: call("exp", x - peak),
    gradient=lambda z, g, x, peak: [weighted(g, z), None],
)
