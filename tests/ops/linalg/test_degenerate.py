"""Derivatives at singular matrices and repeated values."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor import nlinalg, slinalg
from tests.helpers import op_names, rand, run, same

REFERENCE = sg.Mode("py", "fast_run")
SINGULAR = [
    [[0]],
    [[1, 3], [2, 6]],
    [[0, 2], [0, 5]],
    [[1, 2, 3], [4, 5, 6], [7, 8, 9]],  # its last pivot is rounding error
    [[0, 2, 1], [0, 0, 3], [0, 0, 0]],  # every pivot is 0, though the rank is 2
    [[1, 2, 4], [2, 4, 8], [4, 8, 16]],
    [[1, 1, 2, 0], [2, 2, 1, 3], [4, 4, 0, 1], [0, 0, 5, 2]],
    np.zeros((3, 3)),
]


def by_minors(a):
    cofactors = np.empty_like(a)
    for i, j in np.ndindex(a.shape):
        cofactors[i, j] = (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a, i, 0), j, 1))
    return cofactors


def slope_by_minors(a, direction):
    """A determinant is linear in each row."""
    total = np.zeros_like(a)
    for i in range(len(a)):
        changed = a.copy()
        changed[i] = direction[i]
        others = np.arange(len(a)) != i
        total[others] += by_minors(changed)[others]
    return total


def two_derivatives(cost):
    def outputs(a, direction):
        gradient = sg.grad(cost(a), a)
        return [gradient, sg.grad((gradient * direction).sum(), a)]

    return outputs


@pytest.mark.parametrize(("dtype", "mode"), [("float32", None), ("float64", None), ("float64", REFERENCE)])
def test_the_determinant_of_a_singular_matrix(device, dtype, mode):
    a, direction = T.matrix(dtype=dtype), T.matrix(dtype=dtype)
    f = sg.function([a, direction], two_derivatives(nlinalg.det)(a, direction), mode=mode)
    for matrix in [*SINGULAR, rand(4, 4), np.diag([1, 1, 1e-17])]:
        for x in np.array(matrix, dtype), np.array(matrix, dtype).T:
            along = rand(*x.shape, dtype=dtype)
            same(f(x, along), [by_minors(x), slope_by_minors(x, along)], rtol=1e-4 if dtype == "float32" else None)


def test_a_matrix_and_its_transpose_share_factors(device):
    x = np.array(SINGULAR[-2], float)
    got = run(lambda a: sg.grad(nlinalg.det(a) + 2 * nlinalg.det(a.T), a), x)
    same(got, 3 * by_minors(x))


def test_a_complex_singular_matrix():
    x = np.array([[1, 2j, 3], [2, 4j, 6], [1j, 0, 1]])
    same(run(lambda a: sg.grad(T.real(nlinalg.det(a)), a), x), by_minors(x))


def test_the_third_derivative_of_an_ill_conditioned_determinant():
    def third(a, u, v):
        return sg.grad((two_derivatives(nlinalg.det)(a, u)[1] * v).sum(), a)

    u, v = rand(3, 3), rand(3, 3, seed=1)
    same(run(third, np.diag([1e6, 1, 1]) + u, u, v), slope_by_minors(u, v), rtol=1e-6)  # the cofactors are quadratic


@pytest.mark.parametrize(("dtype", "size"), [("float32", 1e-30), ("float64", 1e-200), ("float64", 1e200)])
def test_cofactors_fit_where_the_determinant_does_not(device, dtype, size):
    gradient = run(lambda a: sg.grad(nlinalg.det(a), a), np.diag([size, -size]).astype(dtype))
    same(gradient / size, np.diag([-1, 1]))


def test_the_gradient_of_a_determinant_is_one_segment():
    a = T.dmatrix()
    f = sg.function([a], sg.grad(nlinalg.det(a), a))
    assert "Cofactors" in op_names(f)
    assert len(f.program.segments) == 1


def differences(function, x, direction, step=1e-4):
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


def gradient_by_differences(function, x):
    return np.reshape([differences(function, x, unit.reshape(x.shape)) for unit in np.eye(x.size)], x.shape)


@pytest.mark.parametrize(("triangle", "values"), [("L", [1, 1, 4]), ("U", [0, 0, 0, 2])])
def test_unused_eigenvectors_may_repeat(triangle, values):
    x = np.diag(values).astype(float)
    weights, direction = rand(len(x)), rand(*x.shape)

    def cost(a, linalg=nlinalg):
        w, v = linalg.eigh(a, triangle)
        return (v[:, -1] * weights).sum() ** 2 * w[-1]

    def wanted(x):
        return gradient_by_differences(lambda x: cost(x, np.linalg), x)

    def third(a, direction):
        return sg.grad((two_derivatives(cost)(a, direction)[1] * direction).sum(), a)

    got = run(two_derivatives(cost), x, direction, mode=REFERENCE)
    same(got, [wanted(x), differences(wanted, x, direction)], rtol=1e-6)
    step = 5e-3
    bend = (wanted(x + step * direction) - 2 * wanted(x) + wanted(x - step * direction)) / step**2
    same(run(third, x, direction, mode=REFERENCE), bend, rtol=1e-3)


def test_a_used_eigenvector_that_repeats_has_no_gradient():
    gradient = run(lambda a: sg.grad(nlinalg.eigh(a)[1][:, 0].sum(), a), np.eye(2))
    assert not np.isfinite(gradient).all()


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("x", [np.diag([3.0, 1, 1]), np.diag([3.0, 0, 0]), np.eye(4, 3) * [3, 0, 0]])
def test_unused_singular_vectors_may_repeat(full, x):
    def cost(a, linalg=nlinalg):
        u, s, vt = linalg.svd(a, full)
        return (u[:, 0] * rand(len(x))).sum() * (vt[0] * rand(3, seed=1)).sum() * s[0]

    wanted = gradient_by_differences(lambda x: cost(x, np.linalg), x)
    same(run(lambda a: sg.grad(cost(a), a), x), wanted, rtol=1e-6)


def test_unused_vectors_of_a_general_matrix_may_repeat():
    # To first order, the vector of the value 4 gains a[i, 0] / (4 - 1) in its element i.
    gradient = run(lambda a: sg.grad(nlinalg.eig(a)[1][:, 0].sum(), a), np.diag([4.0, 1, 1]))
    same(gradient, np.outer([0, 1 / 3, 1 / 3], [1, 0, 0]))


def test_a_failed_cholesky_that_is_not_used():
    def gradient(a):
        root = slinalg.Cholesky(on_error="nan")(a)
        return sg.grad(T.switch(T.isnan(root), a, root).sum(), a)

    same(run(gradient, -np.eye(2)), np.ones((2, 2)))
