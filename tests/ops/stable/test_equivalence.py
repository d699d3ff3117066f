"""Where nothing saturates, stable forms equal the formula as written, whatever its signs, shapes and dtypes."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor import nnet

AS_WRITTEN = sg.Mode("py", None)
STABILISED = sg.Mode("py", "fast_run").excluding("unsafe")

EXPONENTIALS = [T.exp, T.exp, T.exp2, T.expm1, nnet.sigmoid, nnet.sigmoid, nnet.softplus, T.erfc, T.erf, T.tanh, T.cosh]
EXPONENTIALS += [T.sinh, nnet.softmax, lambda x: nnet.softmax(x, 0), lambda x: 3**x, lambda x: x]
UNARY = [
    lambda p: 1 - p, lambda p: p - 1, lambda p: 1 + p, lambda p: 2 - p, lambda p: -p, lambda p: p - 0.5,
    lambda p: p * 0.5, lambda p: -2 * p, lambda p: p / 4, lambda p: 1 / p, lambda p: -3 / p, lambda p: 0 + p, abs,
    lambda p: 0 - p, lambda p: p**2, lambda p: p**-1, lambda p: p**3, lambda p: p**-0.5, T.sqrt, T.sqr, T.log,
    lambda p: T.ones_like(p) - p, lambda p: p.T, lambda p: p[::-1], lambda p: p[:, [2, 0, 0]] if wide(p) else p,
    lambda p: p.sum(0, keepdims=True), lambda p: p.sum(1, keepdims=True), lambda p: p.sum(keepdims=True),
    lambda p: p.mean(1, keepdims=True), lambda p: p.prod(0, keepdims=True), lambda p: p.max(1, keepdims=True),
    lambda p: p / p.sum(1, keepdims=True) if wide(p) else p, lambda p: T.clip(p, 0, 1.1), lambda p: T.maximum(p, 0.3),
    lambda p: sg.scan(lambda row: 1 - row, T.unbroadcast(p, 0))[0] if not p.broadcastable[0] else p,
    lambda p: T.dot(p, [1, -0.5, 2])[:, None] if wide(p) else p, lambda p: p.cumprod(0), lambda p: np.ones((3, 3)) - p,
    lambda p: T.set_subtensor(p[:1], 0.75), lambda p: T.patternbroadcast(p.flatten().reshape(p.shape), p.broadcastable),
]  # fmt: skip
BINARY = [T.add, T.add, T.sub, T.mul, T.mul, T.true_div, T.true_div, T.pow, T.maximum, T.minimum]
BINARY += [lambda p, q: T.switch(np.eye(3), p, q)]
LAST = [T.log, T.log, lambda p: T.log(abs(p)), T.log1p, T.log2, lambda p: p]


def wide(p):
    return not p.broadcastable[1]


def formula(rng, inputs, depth):
    if depth == 0:
        return rng.choice(EXPONENTIALS)(rng.choice(inputs))
    p = formula(rng, inputs, depth - 1)
    if rng.random() < 0.55:
        return rng.choice(UNARY)(p)
    return rng.choice(BINARY)(*rng.sample([p, formula(rng, inputs, rng.randrange(depth))], 2))


@np.errstate(all="ignore")
def check(seed):
    rng = random.Random(seed)
    inputs = [T.dmatrix(), T.dmatrix(), T.drow(), T.dcol(), T.TensorType("float64", [True, True])()]
    draw = np.random.default_rng(seed).uniform
    values = [draw(-1.5, 1.5, [1 if flag else 3 for flag in x.broadcastable]) for x in inputs]
    result = rng.choice(LAST)(formula(rng, inputs, rng.randint(1, 4)))
    written = sg.function(inputs, result, AS_WRITTEN, on_unused_input="ignore")
    steps = [draw(-1e-6, 1e-6, value.shape) for value in values]
    want, above, below = [written(*[x + k * dx for x, dx in zip(values, steps, strict=True)]) for k in (0, 1, -1)]
    # Leave out singular points, where rounding decides the result.
    regular = (abs(above + below - 2 * want) < 1e-9) & (abs(want) < 20)

    cost = T.switch(T.patternbroadcast(regular, result.broadcastable), result, 0).sum()
    outputs = [result, *sg.grad(cost, inputs, disconnected_inputs="ignore")]
    got, *gradients = sg.function(inputs, outputs, STABILISED, on_unused_input="ignore")(*values)
    assert got.shape == want.shape
    assert_allclose(got[regular], want[regular], rtol=1e-7, atol=1e-9)
    change = sum((gradient * step).sum() for gradient, step in zip(gradients, steps, strict=True))
    assert_allclose(change, ((above - below) / 2)[regular].sum(), rtol=1e-4, atol=1e-10)


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_formulas(first):
    for seed in range(first, first + 50):
        check(seed)
