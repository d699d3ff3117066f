"""The optimisers, against their formulas in NumPy."""

import pickle
from collections import namedtuple

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph import optim
from symgraph.graph.walk import ancestors
from tests.helpers import rand, same

START = rand(3, 2)
TARGET = rand(3, 2, seed=1)


def sgd_by_hand(w, steps, learning_rate=0.01, momentum=0, nesterov=False, weight_decay=0):
    v = 0
    for _ in range(steps):
        g = w - TARGET + weight_decay * w
        v = momentum * v + g
        w = w - learning_rate * (g + momentum * v if nesterov else v)
    return w


def adam_by_hand(w, steps, learning_rate=0.001, beta1=0.9, beta2=0.999, epsilon=1e-8, weight_decay=0, shrink=0):
    m = v = 0
    for t in range(1, steps + 1):
        g = w - TARGET + weight_decay * w
        m = beta1 * m + (1 - beta1) * g
        v = beta2 * v + (1 - beta2) * abs(g) ** 2
        w = w - learning_rate * (m / (1 - beta1**t) / (np.sqrt(v / (1 - beta2**t)) + epsilon) + shrink * w)
    return w


def adamw_by_hand(w, steps, weight_decay=0.01, **options):
    return adam_by_hand(w, steps, shrink=weight_decay, **options)


BY_HAND = {optim.sgd: sgd_by_hand, optim.adam: adam_by_hand, optim.adamw: adamw_by_hand}
CASES = [
    (optim.sgd, {}),
    (optim.sgd, {"learning_rate": 0.1, "momentum": 0.9}),
    (optim.sgd, {"learning_rate": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 0.3}),
    (optim.adam, {}),
    (optim.adam, {"learning_rate": 0.1, "beta1": 0, "beta2": 0.7, "epsilon": 0.1, "weight_decay": 0.3}),
    (optim.adamw, {"learning_rate": 0.1}),
]


def cost_of(w):
    return (abs(w - TARGET.astype(w.dtype)) ** 2).sum() / 2


def train(updates, steps):
    step = sg.function([], updates=updates)
    for _ in range(steps):
        step()


@pytest.mark.parametrize("optimiser, options", CASES)
@pytest.mark.parametrize("dtype, floatX", [("float32", "float64"), ("float64", "float32")])
def test_steps(optimiser, options, dtype, floatX):
    with sg.change_flags(floatX=floatX):
        w = sg.shared(START.astype(dtype))
        updates = optimiser(cost_of(w), w, **options)
        train(updates, 5)
    same(w.get_value(), BY_HAND[optimiser](START, 5, **options))
    assert {x.dtype for x in ancestors(updates.values()) if x.type.element.is_float} == {dtype}


@pytest.mark.parametrize("optimiser, options", CASES[2::2])
def test_coefficients_that_are_variables(optimiser, options):
    w = sg.shared(START.astype("float32"))
    symbolic = {name: value if name == "nesterov" else sg.shared(float(value)) for name, value in options.items()}
    rate = T.dscalar()
    step = sg.function([rate], updates=optimiser(cost_of(w), [w], **symbolic | {"learning_rate": rate}))
    for _ in range(3):
        step(0.1)
    same(w.get_value(), BY_HAND[optimiser](START, 3, **options))


def test_the_first_steps_of_adam_keep_their_digits_in_float32():
    w = sg.shared(np.zeros(1, "float32"))
    train(optim.adam(w.sum(), w, 1, beta2=0.99999), 1)
    same(w.get_value(), [-1], 1e-6)


def test_complex_parameters_go_downhill():
    w = sg.shared(START + 1j)
    train(optim.adam(cost_of(w), w, 0.1), 3)
    same(w.get_value(), adam_by_hand(START + 1j, 3, 0.1))


def test_half_floats_have_their_state_in_float32():
    w = sg.shared(np.ones(2, "float16"))
    tiny = T.constant(np.full(2, 1e-6, "float16"))  # its square is 0 in float16
    updates = optim.adam([tiny], [w], 0.25, epsilon=1e-12)
    assert sorted(x.dtype for x in updates) == ["float16", "float32", "float32", "float32"]
    train(updates, 2)
    same(w.get_value(), [0.5, 0.5])


def test_gradients_are_matched_by_key():
    parameters = {"a": sg.shared(1.0), "more": [sg.shared(np.ones((1, 2)), broadcastable=(True, False))]}
    train(optim.sgd({"more": (T.dmatrix().type.make_constant([[1, 2]]),), "a": 3}, parameters, 1), 1)
    same([parameters["a"].get_value(), parameters["more"][0].get_value()], [-2, [[0, -1]]])


def test_parameters_may_be_any_iterable_and_have_sizes():
    parameters = {"w": sg.shared(START, shape=(3, 2))}
    updates = optim.sgd(cost_of(parameters["w"]), parameters.values(), momentum=0.5)
    assert [x.type.shape for x in updates] == [(3, 2), (3, 2)]


def test_state_lies_with_its_parameter(gpu):
    here, there = sg.shared(START, "here", target="cpu"), sg.shared(START, "there")
    updates = optim.adam(cost_of(here) + cost_of(there), [here, there], 0.1)
    assert [x.type.device is None for x in updates] == [True] * 4 + [False] * 4
    train(updates, 3)
    same([here.get_value(), there.get_value()], [adam_by_hand(START, 3, 0.1)] * 2)


def test_training_goes_on_after_saving(device, tmp_path):
    w = sg.shared(START)
    step = sg.function([], updates=optim.adamw(cost_of(w), w, 0.1))
    step()
    sg.save([step, w], tmp_path / "model.sg")
    for step, w in sg.load(tmp_path / "model.sg"), pickle.loads(pickle.dumps([step, w])):  # noqa: B020
        step()
        same(w.get_value(), adamw_by_hand(START, 2, learning_rate=0.1))


@pytest.mark.parametrize("limit, factor", [(1, 1 / 13), (13, 1), (np.inf, 1), (0, 0), (sg.shared(6.5), 0.5)])
def test_clipping(limit, factor):
    gradients = {"a": T.constant(np.float32([3, 4])), "b": (T.constant(np.float32(-12)),)}
    clipped = optim.clip_by_global_norm(gradients, limit)
    assert clipped["a"].dtype == clipped["b"][0].dtype == "float32"
    same([clipped["a"].eval(), clipped["b"][0].eval()], [np.array([3, 4]) * factor, -12 * factor])


def test_clipping_zeros_and_half_floats():
    same(optim.clip_by_global_norm(T.zeros(2), 1).eval(), [0, 0])
    large = T.constant(np.float16([3000, 4000]))
    assert (optim.global_norm([large]).eval(), optim.clip_by_global_norm(large, 5).dtype) == (5000, "float16")
    same(optim.clip_by_global_norm(large, 5).eval(), [3, 4])


W = sg.shared(np.ones(2), "w")


@pytest.mark.parametrize(
    "call, kind, message",
    [
        (lambda: optim.sgd(W.sum(), {"x": T.vector()}), TypeError, r"parameters\['x'\] must be a shared tensor"),
        (lambda: optim.sgd(W.sum(), [sg.shared(1)]), TypeError, "of floats"),
        (lambda: optim.sgd(W.sum(), [W, [W]]), ValueError, r"parameters\[0\] and parameters\[1\]\[0\] are the same"),
        (lambda: optim.sgd(W * 2, [W]), TypeError, "must be a scalar"),
        (lambda: optim.sgd([W, W], [W]), ValueError, r"no parameter for gradients\[1\]"),
        (lambda: optim.sgd({"v": W}, {"w": W}), ValueError, r"no gradient for parameters\['w'\]"),
        (lambda: optim.sgd([W.sum()], [W]), ValueError, r"has shape \(None,\), but its gradient \(\)"),
        (lambda: optim.sgd(W.sum(), W, nesterov=True), ValueError, "needs a momentum"),
        (lambda: optim.adam(W.sum(), W, -1), ValueError, "learning_rate must be in"),
        (lambda: optim.adam(W.sum(), W, W), TypeError, "learning_rate must be a number or a scalar"),
        (lambda: optim.adamw(W.sum(), W, beta2=1), ValueError, r"adamw: beta2 must be in \[0, 1\)"),
        (lambda: optim.clip_by_global_norm(W, np.nan), ValueError, "max_norm"),
        (lambda: sg.grad(W.sum(), None), TypeError, "got None"),
        (lambda: sg.grad(W.sum(), {"w": [W, 3]}), TypeError, r"got 3 for wrt\['w'\]\[1\]"),
    ],
)
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_grad_is_nested_as_its_variables_are():
    a, b, unused = T.dscalars("a", "b", "unused")
    Pair = namedtuple("Pair", "first second")
    tree = {"z": Pair(a, [b]), "none": {}, 3: (unused,)}
    found = sg.grad(a * b**2, tree, disconnected_inputs="ignore", return_disconnected="None")
    assert (list(found), found["none"], found[3]) == (["z", "none", 3], {}, (None,))
    same(sg.function([a, b], [found["z"].first, *found["z"].second])(2, 3), [9, 12])
