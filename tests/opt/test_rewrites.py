"""What the rewrites do to graphs and to values, and how modes choose them."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.errors import RewriteError
from symgraph.opt import registry
from symgraph.tensor.nnet import sigmoid, softmax
from tests.helpers import op_names, rand, run, same


def slope(cost):
    return lambda x: sg.grad(cost(x).sum(), x)


STABLE = {
    "log1p": (lambda x: T.log(1 + x) * 1e20, [1e-20], [1]),
    "expm1": (lambda x: (T.exp(x) - 1) * 1e20, [1e-20], [1]),
    "softplus": (lambda x: T.log(1 + T.exp(x)), [800], [800]),
    "softplus slope": (slope(lambda x: T.log(1 + T.exp(x))), [800, 0, -800], [1, 0.5, 0]),
    "log sigmoid": (lambda x: T.log(sigmoid(x)), [-800], [-800]),
    "log sigmoid slope": (slope(lambda x: T.log(sigmoid(x))), [-800, 800], [1, 0]),
    "log of 1 - sigmoid": (lambda x: T.log(1 - sigmoid(x)), [800], [-800]),
    "hand-written sigmoid": (lambda x: T.log(1 / (1 + T.exp(-x))), [-800], [-800]),
    "hand-written sigmoid slope": (slope(lambda x: 1 / (1 + T.exp(-x))), [-800, 0, 800], [0, 0.25, 0]),
    "cross-entropy slope": (
        slope(lambda x: -(np.array([0, 1, 0.25]) * T.log(sigmoid(x)) + np.array([1, 0, 0.75]) * T.log(1 - sigmoid(x)))),
        [800, -800, 800],
        [1, -1, 0.75],
    ),
    "log softmax": (lambda x: T.log(softmax(x)), [[0, 1000]], [[-1000, 0]]),
    "log softmax slope": (slope(lambda x: -T.log(softmax(x))[[0], [0]]), [[0, 1000]], [[-1, 1]]),
    "picked softmax slope": (slope(lambda x: -T.log(softmax(x)[[0], [0]]).mean()), [[0, 1000]], [[-1, 1]]),
    "one-hot slope": (slope(lambda x: -T.log(softmax(x)) * np.array([1.0, 0])), [[0, 1000]], [[-1, 1]]),
    "logsumexp": (lambda x: T.log(T.exp(x).sum(1)), [[1000, 1000], [-np.inf] * 2], [1000 + np.log(2), -np.inf]),
    "logsumexp slope": (slope(lambda x: T.log(T.exp(x).sum(1))), [[1000, 1000]], [[0.5, 0.5]]),
    "logaddexp": (lambda x: T.log(T.exp(x) + T.exp(x[::-1])), [1000, 0], [1000, 1000]),
    "branch not taken": (slope(lambda x: T.switch(x > 1, T.sqrt(x - 1), 3 * x)), [-2, 5], [3, 0.25]),
}


@pytest.mark.parametrize("name", STABLE)
def test_stabilised_values(name):
    build, value, want = STABLE[name]
    same(run(build, np.array(value, "float64")), want)


def test_products_that_only_resemble_a_stabilised_one_keep_their_value():
    def formulas(m, sigmoid, x):
        factors = [x, -x, sigmoid(x), sigmoid(-x), 1 / (1 + m.exp(x)), x / (1 + m.exp(-x)), x / m.exp(x)]
        return [factor * m.exp(power) for factor in factors for power in (x, -x)]

    x = np.array([-1.5, 0.5, 2])
    same(run(lambda x: formulas(T, sigmoid, x), x), formulas(np, lambda x: 1 / (1 + np.exp(-x)), x))


def test_without_rewrites_the_overflow_shows():
    assert run(lambda x: T.log(1 + T.exp(x)), 800.0, mode=sg.Mode("cvm", None)) == np.inf


def test_unsafe_rewrites_hide_nan_unless_excluded():
    def build(x):
        return [x * 0, x / x, x - x]

    same(run(build, np.inf), [0, 1, 0])
    same(run(build, np.inf, mode=sg.Mode().excluding("unsafe")), [np.nan] * 3)


@pytest.mark.parametrize(
    "build", [lambda x, y: x + T.zeros_like(y), lambda x, y: x * T.ones(y.shape), lambda x, y: x * 0 * y]
)
def test_simplifying_keeps_shape_errors(build):
    with pytest.raises(ValueError, match=r"(?s)3.*4|4.*3"):
        run(build, rand(3), rand(4))


def test_equal_nodes_merge_and_constants_fold():
    x = T.dvector()
    f = sg.function([x], [(x * T.exp(T.constant(2.0) - 2)).sum(), x.sum()])
    assert op_names(f) == ["Sum"]
    same(f(rand(3)), [rand(3).sum()] * 2)


def test_zeros_of_different_sign_are_not_merged():
    same(run(lambda x: [1 / (x * 0.0), 1 / (x * -0.0)], 1.0, mode=sg.Mode().excluding("unsafe")), [np.inf, -np.inf])


@pytest.mark.parametrize("power", [0, 1, 2, 3, 7, -1, -2, 0.5, -0.5, 2.5])
def test_powers(power):
    same(run(lambda x: x**power, rand(5) + 2), (rand(5) + 2) ** power)


def test_gemm_takes_in_scalings_and_sums(device):
    z, x, y, rate = T.dmatrix(), T.dmatrix(), T.dmatrix(), T.dscalar()
    f = sg.function([z, x, y, rate], 0.5 * z - rate * T.dot(x, y))
    assert [name.removeprefix("Gpu") for name in op_names(f) if "Gemm" in name or "Dot" in name] == ["Gemm"]
    for m, k, n in [(3, 4, 5), (70, 90, 80), (2, 0, 3)]:
        same(f(rand(m, n), rand(m, k), rand(k, n), 3), 0.5 * rand(m, n) - 3 * rand(m, k) @ rand(k, n))


def test_asking_for_a_shape_computes_nothing():
    x, y = T.dmatrix(), T.dmatrix()
    f = sg.function([x, y], T.exp(T.dot(x, y)).T.shape)
    assert op_names(f) == ["Shape_i", "Shape_i", "MakeVector"]
    same(f(rand(2, 3), rand(3, 5)), [5, 2])
    assert op_names(sg.function([x], x.shape, sg.Mode().excluding("local_shape_to_shape_i"))) == ["Shape"]


def test_modes_are_new_and_exclusion_wins():
    x, base = T.dvector(), sg.Mode("cvm", "fast_run")
    counts = [
        len(op_names(sg.function([x], T.exp(T.sin(x * 1)), mode)))
        for mode in (base.excluding("fusion").including("fusion"), base.requiring("fusion"), base, sg.Mode("cvm", None))
    ]
    assert counts == [2, 1, 1, 3]
    with pytest.warns(UserWarning, match="Did you mean 'fusion'"):
        base.excluding("fuson")


def test_rewrites_that_undo_each_other_are_named(monkeypatch):
    for name, old, new in (("to_cos", T.sin, T.cos), ("to_sin", T.cos, T.sin)):
        monkeypatch.setitem(registry.REWRITES, name, None)
        registry.rewrite([old], "specialize", name=name)(lambda fgraph, node, new=new: new(*node.inputs))
    with pytest.raises(RewriteError, match=r"specialize.*to_(cos|sin).*to_(cos|sin)"):
        run(T.sin, rand(2))
