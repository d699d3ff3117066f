"""Solves, factors and determinants of stacks of matrices."""

from functools import partial

import numpy as np

from symgraph.ops.linalg.solve import CofactorsSlope, cofactors
from symgraph.tensor import linalg
from tests.contract.row import Row
from tests.contract.rows_linalg import cofactors_slope
from tests.helpers import rand

A = rand(2, 3, 3) + 3 * np.eye(3)[[[2, 0, 1], [1, 0, 2]]]  # each needs pivots of its own
DOMINANT = rand(2, 3, 3, seed=1) / 2 + 3 * np.eye(3)  # each triangle is positive definite
MANY = rand(9, 2, 2, seed=2) / 2 + 2 * np.eye(2)  # enough for a lane each
B, V = rand(2, 3, 2, seed=3), rand(3, seed=4)

row = partial(Row, special_values=False, quick_gradients=0)


def cho_solve(c, b):
    return np.linalg.solve(np.tril(c) @ np.tril(c).mT, b)


ROWS = [
    row("solve", linalg.solve, np.linalg.solve, [A, B], empty=[A[:0], B[:0]], quick_gradients=1),
    row("solve-vector", linalg.solve, np.linalg.solve, [A, V], empty=[A[:, :0, :0], V[:0]]),
    row("solve-shared", partial(linalg.solve, on_error="nan"), np.linalg.solve, [A[0], B], empty=[A[0], B[:0]]),
    row("cho_solve", lambda c, b: linalg.cho_solve((c, True), b), cho_solve, [DOMINANT, B]),
    row("cholesky", linalg.cholesky, np.linalg.cholesky, [MANY], empty=[A[:, :0, :0]], quick_gradients=1),
    row("cholesky-upper", partial(linalg.cholesky, upper=True), partial(np.linalg.cholesky, upper=True), [DOMINANT]),
    row("inv", partial(linalg.inv, on_error="nan"), np.linalg.inv, [A], empty=[A[:0]]),
    row("det", linalg.det, np.linalg.det, [A], empty=[A[:, :0, :0]]),
    row("slogdet", lambda a: list(linalg.slogdet(a)), lambda a: list(np.linalg.slogdet(a)), [A]),
    row("cofactors", cofactors, lambda a: np.linalg.det(a)[:, None, None] * np.linalg.inv(a).mT, [A]),
    row(
        "cofactors-slope",
        CofactorsSlope(),
        lambda a, direction: np.array([cofactors_slope(each, direction) for each in a]),
        [A, DOMINANT[0]],
    ),
]
