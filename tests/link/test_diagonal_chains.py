"""A chain's temporary rows may be read at a place that depends on the row."""

import numpy as np
import pytest

import symgraph.tensor as T
from tests.helpers import rand, run, same


def shares_on_diagonals(m, x):
    totals = x.sum(2)
    return totals.diagonal() / totals.sum(1) + m.exp(x[:, ::-1, 0]).diagonal() / m.exp(x[:, ::-1, 0]).sum(1)


@pytest.mark.parametrize("size", [2, 40])
def test_a_diagonal_of_what_a_chain_makes(device, size):
    x = rand(size, size, 3) + 2
    same(run(lambda x: shares_on_diagonals(T, x), x), shares_on_diagonals(np, x))


def test_the_gradient_of_a_diagonal_twice(device):
    def curvature(x, direction):
        gradient = T.grad((x.diagonal() ** 2).sum(), x)
        return T.grad((gradient * direction).sum(), x)

    direction = rand(2, 3, seed=1)
    same(run(curvature, rand(2, 3), direction), 2 * np.eye(2, 3) * direction)
