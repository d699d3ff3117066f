"""Jacobians in both modes, against their formulas."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.gradient import grad_clip, hessian, jacobian
from symgraph.ops.autodiff.jacobians import BLOCK
from tests.helpers import op_names, rand, run, same


@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
def test_tall_wide_and_empty(mode, device):
    w, x = T.dmatrix(), T.dvector()
    f = sg.function([w, x], jacobian(T.tanh(w @ x), x, mode=mode))
    for rows, columns in [(7, 3), (3, 7), (3, 3), (0, 2), (2, 0), (2 * BLOCK + 1, 2), (2, BLOCK + 3)]:
        a, v = rand(rows, columns), rand(columns, seed=1)
        same(f(a, v), (1 - np.tanh(a @ v) ** 2)[:, None] * a)


@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
def test_several_variables_of_any_rank(mode):
    a, s, row = rand(2, 3), np.float64(1.5), rand(1, 3, seed=1)
    inputs = [T.dmatrix(), T.dscalar(), T.drow()]
    y = inputs[0] ** 2 * inputs[1] + inputs[2]
    got = sg.function(inputs, jacobian(y, inputs, mode=mode), on_unused_input="ignore")(a, s, row)
    same(got, [np.diag(2 * s * a.ravel()).reshape(2, 3, 2, 3), a**2, np.tile(np.eye(3), (2, 1)).reshape(2, 3, 1, 3)])


def test_types_settle_the_mode():
    x = T.tensor("float32", shape=(2,))
    y = T.exp(np.ones((50, 2), "float32") @ x)
    f = sg.function([x], jacobian(y, x))
    assert "Scan" not in op_names(f)
    same(f(np.zeros(2, "float32")), np.ones((50, 2), "float32"))
    assert jacobian(y, x).dtype == "float32"


def test_a_gradient_that_is_not_linear_keeps_reverse_mode():
    w = 3 * np.ones((5, 2))
    same(run(lambda x: jacobian(w @ grad_clip(x, -1, 1), x), rand(2)), np.ones((5, 2)))
    x = T.dvector()
    with pytest.raises(ValueError, match="forward mode needs"):
        jacobian(grad_clip(x, -1, 1), x, mode="forward")


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_an_infinite_slope_stays_in_its_place(mode):
    same(run(lambda x: jacobian(T.sqrt(x), x, mode=mode), np.array([0.0, 4.0])), [[np.inf, 0], [0, 0.25]])


@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
def test_through_a_loop_and_a_constant(mode):
    def powers(x):
        held = 2 * x
        values, _ = sg.scan(lambda p: p * x, outputs_info=[T.ones_like(x)], n_steps=3)
        return jacobian(values + held, x, [held], mode=mode)

    x = rand(2)
    same(run(powers, x), np.stack([np.diag(n * x ** (n - 1)) for n in (1, 2, 3)]))


def test_inside_a_loop_and_under_vmap(device):
    xs = rand(4, 3)

    def slopes(x):
        return jacobian(T.sin(x)[1:], x)

    want = np.stack([np.diag(np.cos(x))[1:] for x in xs])
    x = T.dmatrix()
    f = sg.function([x], [sg.scan(slopes, x)[0], sg.vmap(slopes)(x)])
    same(f(xs), [want, want])
    assert not any("Python" in reason for reason in sg.explain(f).on_host.values())


def test_higher_orders():
    x = rand(3)
    third = np.zeros((3, 3, 3))
    third[[0, 1, 2], [0, 1, 2], [0, 1, 2]] = 24 * x
    same(
        run(lambda x: [hessian((x**4).sum(), x), jacobian(hessian((x**4).sum(), x), x)], x), [np.diag(12 * x**2), third]
    )


def test_a_bad_mode():
    with pytest.raises(ValueError, match="mode must be"):
        jacobian(T.dvector(), T.dvector(), mode="both")


def test_complex_values():
    x = rand(3)
    got = run(lambda x: [jacobian(T.exp(1j * x), x), hessian(T.exp(1j * x).sum(), x)], x)
    same(got, [np.diag(1j * np.exp(1j * x)), np.diag(-np.exp(1j * x))])
    z = x + 2j
    same(run(lambda z: jacobian(z**3, z), z), np.diag(3 * z**2))
