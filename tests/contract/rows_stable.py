"""The functions that stable forms and gradients are made of. tests/ops/stable has them at extreme inputs."""

import numpy as np
import scipy.special

import symgraph.tensor as T
from symgraph.ops import math, rows, special
from symgraph.ops.stable import functions
from tests.contract.row import Row
from tests.helpers import rand

X, Y = rand(3, 5) * 3, rand(3, 5, seed=1) * 3
FINITE = {"special_values": False}


def hazard(x):
    return 2 / np.sqrt(np.pi) / scipy.special.erfcx(x)


ROWS = [
    Row(
        "logarithms of exponentials",
        lambda x, y: [functions.log_sigmoid(x), functions.logaddexp(x, y), functions.log_softplus(x)],
        lambda x, y: [scipy.special.log_expit(x), np.logaddexp(x, y), np.log(np.logaddexp(x, 0))],
        [X, Y],
    ),
    Row(
        "log1mexp",
        lambda x: [functions.log1mexp(x), functions.odds(x)],
        lambda x: [np.log(1 - np.exp(x)), 1 / (np.exp(-x) - 1)],
        [-abs(X) - 0.1],
    ),
    Row(
        "terms of a shifted sum",
        lambda x, y: [functions.gap(x, y), functions.shifted_exp(x, functions.peak_of(T.constant(2.0)))],
        lambda x, y: [x - y, np.exp(x - 2)],
        [X, Y],
        **FINITE,
    ),
    Row(
        "the tail of erfc",
        lambda x: [f(x) for f in (special.log_erfc, special.log_half_erfc, special.erfc_hazard, special.erfc_excess)],
        lambda x: [np.log(scipy.special.erfc(x)), np.log(scipy.special.erfc(x) / 2), hazard(x), hazard(x) - 2 * x],
        [X + 2],
        **FINITE,
    ),
    Row("hypot", math.hypot, np.hypot, [X, Y]),
    Row(
        "slopes",
        lambda x: [math.one_minus_square(x), math.sigmoid_slope(x), math.tanh_slope(x), math.softplus_slope(x)],
        lambda x: [1 - x * x, np.cosh(x / 2) ** -2 / 4, np.cosh(x) ** -2, scipy.special.expit(x)],
        [X],
    ),
    Row(
        "strong zeros",
        lambda x, y: [rows.strong_mul(x, y), rows.masked_mul(x, y), rows.strong_div(x, y)],
        lambda x, y: [x * y, x * y, x / y],
        [np.where(X > 1, 0, X), Y + 4],
        **FINITE,
    ),
    Row(
        "logsumexp of several axes",
        lambda x: T.logsumexp(x, (0, 2)),
        lambda x: scipy.special.logsumexp(x, (0, 2)),
        [rand(2, 3, 4)],
    ),
]
