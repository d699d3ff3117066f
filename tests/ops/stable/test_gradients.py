"""How `grad` uses stable forms: what it leaves intact, zeros that meet infinities, slopes far out, and dtypes."""

import sys

import mpmath
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import symgraph as sg
import symgraph.tensor as T
from symgraph.graph.basic import toposort
from symgraph.ops.scan.op import Scan
from symgraph.tensor import nnet
from tests.helpers import op_names, run, same

INF = np.inf
NAN = np.nan


def slope(cost, position=0):
    return lambda *inputs: sg.grad(cost(*inputs).sum(), inputs[position])


# The variables that the user names


def test_the_gradient_of_a_probability_leaves_that_of_its_scores_stable():
    def gradients(x):
        p = nnet.sigmoid(x)
        return sg.grad(T.log(p.flatten()).sum(), [p, x])

    same(run(gradients, np.array([0.0, -800])), [[2, INF], [0.5, 1]])


def test_a_probability_that_is_held_constant_passes_nothing():
    def gradient(x):
        p = nnet.softmax(x)
        return sg.grad((T.log(p) * x).sum(), x, consider_constant=[p])

    same(run(gradient, np.zeros((1, 2))), [[-np.log(2)] * 2])


def test_a_known_gradient_stands_for_all_that_would_reach_a_probability():
    def gradient(x):
        p = nnet.sigmoid(x)
        return sg.grad(T.log(p).sum(), x, known_grads={p: T.ones_like(p) * 4})

    same(run(gradient, np.zeros(1)), [1])


def test_the_parts_of_a_softmax_written_by_hand_have_gradients():
    def gradients(x):
        top = x.max(1, keepdims=True)
        e = T.exp(x - top)
        total = e.sum(1, keepdims=True)
        cost = T.log(e / total)[0, 0]
        return [sg.grad(cost, part) for part in (top, e, total)]

    same(run(gradients, np.zeros((1, 2))), [[[0]], [[0.5, -0.5]], [[-0.5]]])


def test_givens_reach_into_a_gradient():
    x, other = T.dvector(), T.dvector()
    hidden = T.log(nnet.sigmoid(x))
    gradient = sg.grad(T.sin(hidden).sum(), x)
    same(sg.function([x, other], gradient, givens={hidden: other})([0.0], [np.pi]), [-0.5])


def test_a_gradient_is_stable_with_no_rewrites():
    gradient = run(slope(lambda x: T.log(1 - nnet.sigmoid(x).T)), np.array([[800.0]]), mode=sg.Mode("py", None))
    same(gradient, [[-1]])


def test_stable_forms_have_test_values():
    with sg.change_flags(compute_test_value="raise"):
        x = T.dmatrix()
        x.tag.test_value = np.array([[0.0, 900]])
        p, _ = sg.scan(lambda row: nnet.softmax(row)[0], x)
        same(sg.grad(T.log(p[:, 0]).sum(), x).tag.test_value, [[1, -1]])


def test_a_loop_is_walked_once_each_way():
    x = T.dmatrix()

    def step(row, state):
        state = T.tanh(state + row)
        return state, nnet.sigmoid(state * 3)

    (states, p), _ = sg.scan(step, x, [T.zeros_like(x[0]), None])
    cost = nnet.binary_crossentropy(p, 0.25).sum() + (states**2).sum()
    f = sg.function([x], [cost, sg.grad(cost, x)])
    assert sum(isinstance(node.op, Scan) for node in f.maker.fgraph.toposort()) == 2


def test_an_output_layer_still_leaves_the_loop_and_makes_no_probabilities():
    x, w, labels = T.dtensor3(), T.dmatrix(), T.lvector()

    def step(row, state):
        state = T.tanh(state + row)
        return state, nnet.softmax(T.dot(state, w))

    (_, p), _ = sg.scan(step, x, [T.zeros_like(x[0]), None])
    cost = nnet.categorical_crossentropy(p.reshape((-1, p.shape[2])), labels).mean()
    nodes = sg.function([x, w, labels], [cost, sg.grad(cost, w)]).maker.fgraph.toposort()
    in_loops = [inner for node in nodes if isinstance(node.op, Scan) for inner in toposort(node.op.outputs)]
    assert not [node for node in in_loops if type(node.op).__name__ in ("Dot", "Gemm", "Softmax", "LogSoftmax")]
    assert "Softmax" not in [type(node.op).__name__ for node in nodes]


def test_chains_deeper_than_the_stack():
    x = T.dvector()
    p = nnet.sigmoid(x)
    for _ in range(sys.getrecursionlimit()):
        p = p[::-1]
    same(sg.function([x], sg.grad(T.log(1 - p).sum(), x), "FAST_COMPILE")([800.0]), [-1])


def test_a_softmax_written_by_hand_becomes_the_op():
    x = T.dmatrix()
    e = T.exp(x - x.max(0, keepdims=True))
    assert op_names(sg.function([x], e / e.sum(0))) == ["Softmax"]


@pytest.mark.parametrize(
    "build",
    [
        lambda x, s: x / T.exp(s),
        lambda x, s: T.log(nnet.sigmoid(x) + 1e-8),
        lambda x, s: T.log(T.clip(nnet.sigmoid(x), 1e-7, 0.9)),
        lambda x, s: (1 - T.exp(s) * x) ** 2 * T.exp(s) ** -2.0 * x,
        lambda x, s: (lambda h: h / T.sqrt((h * h).sum()))(x * nnet.sigmoid(x)),
    ],
)
def test_what_is_safe_as_written_gains_no_exponential_for_each_element(build):
    x, s = T.dvector(), T.dscalar()
    f = sg.function([x, s], build(x, s), sg.Mode().excluding("fusion"), on_unused_input="ignore")
    on_elements = [str(node.op) for node in f.maker.fgraph.toposort() if node.outputs[0].broadcastable == (False,)]
    assert not [name for name in on_elements if "exp" in name or "log_" in name]


def test_a_logarithm_of_a_negative_value_is_still_nan():
    got = run(lambda x: [T.log(1 - T.exp(x)), T.log(-nnet.sigmoid(x)), T.sqrt(-x) ** 2, T.log(-x * T.exp(x))], 1.0)
    assert np.isnan(got).all()


# Zeros that meet infinities

UNUSED = {
    "switch": (lambda x: T.switch(x > 0, T.tanh(T.log(x)) * T.sqrt(x), 0), [-1, 0, 1], [0, 0, 1]),
    "missing data": (lambda x: T.switch(T.isnan(x), 0, (x * x - 1) ** 2), [NAN, 2], [0, 24]),
    "maximum": (lambda x: T.maximum(T.log(x), -1), [0, 2], [0, 0.5]),
    "minimum": (lambda x: T.minimum(1 / x, 4), [0, 2], [0, -0.25]),
    "clip": (lambda x: T.clip(T.exp(x), 0, 2), [900, 0], [0, 1]),
    "root of a maximum": (lambda x: T.sqrt(T.maximum(x, 0)), [-1, 4], [0, 0.25]),
    "root of a relu": (lambda x: T.sqrt(nnet.relu(x)), [-1, 4], [0, 0.25]),
    "root under a mask": (lambda x: T.sqrt(x * (x > 0)), [-1, 4], [0, 0.25]),
    "slice": (lambda x: T.log(x)[1:], [0, 2], [0, 0.5]),
    "running product": (lambda x: T.cumprod(x)[1], [2, 3, INF, NAN], [3, 2, 0, 0]),
    "max": (lambda x: T.log(x).max(), [0, 2], [0, 0.5]),
    "row of a softmax": (lambda x: nnet.softmax(x)[0, 0], [[0, 0], [-INF, -INF]], [[0.25, -0.25], [0, 0]]),
    "row of a log softmax": (lambda x: nnet.logsoftmax(x)[0, 0], [[0, 0], [-INF, -INF]], [[0.5, -0.5], [0, 0]]),
    "row of a logsumexp": (lambda x: T.logsumexp(x, 1)[0], [[0, 0], [-INF, -INF]], [[0.5, 0.5], [0, 0]]),
    "squared norm": (lambda x: x.norm(2) ** 2, [0, 0], [0, 0]),
    "impossible class": (
        lambda x: nnet.categorical_crossentropy(nnet.softmax(x), np.array([[1.0, 0, 0]])),
        [[0, 0, -INF]],
        [[-0.5, 0.5, 0]],
    ),
}


@pytest.mark.parametrize("name", UNUSED)
def test_an_unused_element_has_no_gradient(name, device):
    cost, point, want = UNUSED[name]
    same(run(slope(cost), np.array(point, float), mode=sg.Mode().excluding("unsafe")), want)


def test_an_unused_element_has_no_second_derivative():
    same(run(slope(slope(lambda x: T.switch(x > 0, T.sqrt(x), 0) ** 3)), np.array([-1.0, 0, 4])), [0, 0, 0.375])
    same(run(slope(slope(lambda x: x.norm(2) ** 2)), np.zeros(2)), [2, 2])


def test_a_gradient_that_happens_to_be_zero_still_has_a_slope():
    same(run(slope(slope(lambda x: (T.exp(x) - 1) ** 2)), np.zeros(1)), [2])


def test_a_used_singularity_shows():
    assert not np.isfinite(
        run(lambda x: [slope(T.sqrt)(x), slope(lambda x: T.sqrt((x**2).sum()))(x)], np.zeros(1))
    ).any()


def test_a_certain_and_right_prediction_costs_nothing():
    same(run(nnet.binary_crossentropy, np.array([0.0, 1]), np.array([0, 1], "int8")), [0, 0])


# Slopes

FAR_OUT = {
    "arcsinh": (mpmath.asinh, [-1e200, 1e-20, 1e160]),
    "arccosh": (mpmath.acosh, [1 + 2**-40, 1e200]),
    "arctan": (mpmath.atan, [1e-20, -1e100]),
    "arcsin": (mpmath.asin, [1e-20, 1 - 2**-40]),
    "arctanh": (mpmath.atanh, [1e-20, 2**-40 - 1]),
    "log10": (mpmath.log10, [1e-100, 1e308]),
    "erfcx": (lambda x: mpmath.erfc(x) * mpmath.exp(x * x), [-5, 0.5, 1.99, 2.01, 4, 1e4]),
    "i1": (lambda x: mpmath.besseli(1, x), [0, 1e-10, 0.24, 0.26]),
    "j1": (lambda x: mpmath.besselj(1, x), [0, 1e-10, 0.24, 0.26]),
}


@pytest.mark.parametrize("name", FAR_OUT)
def test_the_first_two_derivatives_far_out(name, device):
    exact, points = FAR_OUT[name]
    first = slope(getattr(T, name))
    got = run(lambda x: [first(x), slope(first)(x)], np.array(points, float))
    with mpmath.workdps(200):
        for order, values in enumerate(got, 1):
            want = [mpmath.diff(exact, x, order, h=mpmath.mpf(abs(x) or 1) * 1e-40) for x in points]
            assert_allclose(values, np.array(want, float), rtol=1e-10, atol=1e-70 if 0 in points else 1e-307)


def test_the_slopes_of_an_angle_far_out_and_near_zero(device):
    sides = np.array([3e200, 3e-200]), np.array([4e200, 4e-200])
    assert_allclose(run(slope(T.arctan2), *sides), [0.16e-200, 0.16e200])
    assert_allclose(run(slope(T.arctan2, 1), *sides), [-0.12e-200, -0.12e200])


def test_a_hidden_layers_slope_keeps_its_digits_unless_unsafe():
    x = np.array([[0.5, 40]])
    gradient = slope(lambda x: T.dot(T.tanh(x), np.ones((2, 3))) ** 2)
    want = 6 * np.tanh(x).sum() / np.cosh(x) ** 2
    assert_allclose(run(gradient, x, mode=sg.Mode().excluding("unsafe")), want)
    assert_allclose(run(gradient, x), want, atol=1e-14)


def test_the_curvature_of_a_logistic_loss_keeps_its_digits():
    curvature = slope(slope(lambda w: T.log(1 + T.exp(T.dot(np.eye(2), w)))))
    assert_allclose(run(curvature, np.array([40.0, -40])), [np.exp(-40)] * 2)


def test_powers_at_exponent_zero():
    x, y = np.array([2.0, 5]), np.zeros(2)
    same(run(slope(slope(T.pow), 1), x, y), [0.5, 0.2])
    same(run(slope(slope(T.pow, 1)), x, y), [0.5, 0.2])
    same(run(slope(slope(T.pow)), np.zeros(3), np.array([0.0, 1, 2])), [0, 0, 2])


# Dtypes


@pytest.mark.parametrize("dtype", ["float64", "int32"])
def test_a_wider_cost_widens_no_weights_gradient(dtype):
    w, b, x, mask = T.fmatrix(), T.fvector(), T.fmatrix(), T.vector(dtype=dtype)
    losses = nnet.categorical_crossentropy(nnet.softmax(T.dot(x, w) + b), T.lvector())
    assert [g.dtype for g in sg.grad((losses * mask).sum(), [w, b])] == ["float32"] * 2


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (lambda x: nnet.relu(x, 0.1), lambda x: x),
        (lambda x: nnet.sigmoid_binary_crossentropy(x, 1), lambda x: -scipy.special.log_expit(x)),
        (lambda x: T.log(1 - nnet.sigmoid(x)), lambda x: scipy.special.log_expit(-x)),
        (lambda x: 1 + T.erf(x), lambda x: 1 + scipy.special.erf(x)),
        (lambda x: nnet.batch_normalization(x, 1, 0, np.uint8(3), 2.0), lambda x: (x - 3) / 2),
    ],
)
def test_unsigned_input_is_never_negated(function, exact):
    x = np.uint8([0, 3, 200])
    same(run(function, x), exact(x.astype(float)), rtol=1e-6)


@pytest.mark.parametrize("name", ["lt", "le", "gt", "ge", "eq", "neq"])
def test_uint64_compares_exactly_with_signed_integers(name, device):
    big = [2**60 + 1, 2**60, 2**64 - 1, 0, 2**63]
    signed = [2**60, 2**60, -1, -1, 2**63 - 1]
    exact = getattr(int, f"__{name.replace('neq', 'ne')}__")
    got = run(lambda a, b: [getattr(T, name)(a, b), getattr(T, name)(b, a)], np.uint64(big), np.int64(signed))
    assert_array_equal(got, [list(map(exact, big, signed)), list(map(exact, signed, big))])


def test_relu_of_an_array_is_an_array():
    assert_array_equal(nnet.relu(np.array([-INF, -1, 2])), [0, 0, 2], strict=False)
    assert_array_equal(nnet.relu(np.float32([-1, 2]), 0.5), np.float32([-0.5, 2]), strict=True)


# IEEE 754, with the unsafe rewrites excluded


@pytest.mark.parametrize(
    "formula",
    ["0 - x", "x + 0", "0 + x", "x - 0", "x + -0.0", "-0.0 - x", "x - -0.0", "x * 1", "x / -1", "x ** -2", "x ** -1"],
)
def test_signed_zeros_and_subnormals(formula, device):
    x = np.array([0.0, -0.0, 1e155, -INF])
    got = run(eval(f"lambda x: {formula}"), x, mode=sg.Mode().excluding("unsafe"))
    with np.errstate(all="ignore"):
        want = eval(formula)
    assert_allclose(got, want, rtol=1e-10)
    assert_array_equal(np.signbit(got), np.signbit(want))
