"""Gradients of products, norms and deviations at zeros and at the ends of a dtype's range."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor import nlinalg
from tests.helpers import run, same


def gradient_of(build, x):
    return run(lambda x: sg.grad(build(x).sum(), x), np.asarray(x))


@pytest.mark.parametrize(
    ("x", "wanted"),
    [
        ([1e-200, 2e-200], [2e-200, 1e-200]),
        ([1e200, 2e200], [2e200, 1e200]),
        ([np.inf, 2, 3], [6, np.inf, np.inf]),
        ([np.nan, 2, 3], [6, np.nan, np.nan]),
        (np.float32([1e-30, 2e-30]), [2e-30, 1e-30]),
        (np.float32([1e30, 1e30, 1e-30, 1e-30]), [1e-30, 1e-30, 1e30, 1e30]),
    ],
)
def test_a_product_that_does_not_fit(device, x, wanted):
    gradient = gradient_of(T.prod, x)
    assert gradient.dtype == np.asarray(x).dtype
    np.testing.assert_allclose(gradient, wanted, rtol=1e-6)


def test_a_product_over_several_axes(device):
    x = np.array([[[2.0, 3], [0, 5]], [[7, 1], [2, 4]]])
    same(gradient_of(lambda x: x.prod((0, 2)), x), [[[21, 14], [40, 0]], [[6, 42], [0, 0]]])


def test_the_third_derivative_of_a_product_of_zeros():
    def third(x):
        cost = x.prod()
        for k in range(3):
            cost = sg.grad(cost, x)[k]
        return cost

    same(run(third, np.array([0.0, 0, 0, 5])), 5)


@pytest.mark.parametrize("order", [0.5, 1, 1.5, 2, 3, np.inf])
def test_a_norm_at_zero(order):
    same(gradient_of(lambda x: x.norm(order, axis=1), np.float32([[0, 0], [0, -2]])), [[0, 0], [0, -1]])


def test_a_matrix_norm_at_zero():
    same(gradient_of(nlinalg.norm, np.zeros((2, 2))), np.zeros((2, 2)))


def test_the_curvature_of_a_norm_where_one_element_is_zero():
    same(run(lambda x: sg.gradient.hessian(x.norm(2), x), np.array([0.0, 2])), [[0.5, 0], [0, 0]])


@pytest.mark.parametrize("corrected", [False, True])
def test_the_deviation_of_a_constant_row(device, corrected):
    gradient = gradient_of(lambda x: x.std(1, corrected=corrected), np.float32([[3, 3], [1, 5]]))
    same(gradient, [[0, 0], [-0.5, 0.5]])


def test_what_is_not_the_maximum_gets_no_infinite_gradient(device):
    same(gradient_of(lambda x: T.sqrt(x.max()), [0.0, -1.0]), [np.inf, 0])
