"""Each stable form's value and first two derivatives, where the formula as written fails, against mpmath."""

from functools import cache
from types import SimpleNamespace

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgraph as sg
import symgraph.tensor as T
from symgraph.ifelse import ifelse
from symgraph.tensor import nlinalg, nnet
from tests.helpers import variables


def each(function):
    return np.frompyfunc(function, 1, 1)


def exact_softmax(x, axis=-1):
    e = each(mpmath.exp)(x)
    return e / e.sum(axis, keepdims=True)


def exact_scan(step, *sequences):
    return np.array([step(*rows) for rows in zip(*sequences, strict=True)])


def exact_states(step, x):
    states = [x[0] * 0]
    for row in x:
        states.append(step(row, states[-1]))
    return np.array(states[1:])


NAMES = "exp expm1 log log1p log10 sqrt tanh cosh sinh erf erfc"
EXACT = SimpleNamespace(
    **{name: each(getattr(mpmath, name)) for name in NAMES.split()},
    log2=each(lambda x: mpmath.log(x, 2)),
    sigmoid=each(lambda x: 1 / (1 + mpmath.exp(-x))),
    softplus=each(lambda x: mpmath.log(1 + mpmath.exp(x))),
    softmax=exact_softmax,
    switch=np.where,
    maximum=np.maximum,
    minimum=np.minimum,
    clip=np.clip,
    concatenate=np.concatenate,
    stack=np.stack,
    dot=np.dot,
    tile=np.tile,
    repeat=np.repeat,
    ones_like=np.ones_like,
    cast=lambda x, dtype: x,
    ifelse=lambda condition, a, b: a if condition else b,
    named=lambda function, x: function(x),
    scan=exact_scan,
    states=exact_states,
)


def named(function, x):
    inner = x.type()
    return sg.OpFromGraph([inner], [function(inner)])(x)


SYMBOLIC = SimpleNamespace(
    **vars(T) | {name: getattr(nnet, name) for name in ("sigmoid", "softplus", "softmax")},
    ifelse=ifelse,
    named=named,
    scan=lambda step, *sequences: sg.scan(step, list(sequences))[0],
    states=lambda step, x: sg.scan(step, x, T.zeros_like(x[0]))[0],
)

WIDE = [-800, -40, -1.5, 0, 0.7, 40, 800]
NEGATIVE = [-800, -40, -1.5, -1e-20]
DEVIATIONS = [-9, -0.3, 1e-12, 2, 5, 9, 40]
SCORES = [[0, 900, -3], [-800, -801, -799.5], [0.5, -1, 2]]
MASK = np.array([[1, 0, 1], [0, 1, 1], [1, 1, 0]], "int8")
WEIGHTS = np.array([0.5, 2, 1.25])
LABELS = np.array([0, 2, 1])
ROWS = np.arange(3)

# Results that are small keep their own digits.
RELATIVE = {
    "log1p": (lambda m, x: m.log(1 + x), [1e-20, -1e-20]),
    "log2 of 1 - x": (lambda m, x: m.log2(1 - x), [1e-20]),
    "expm1": (lambda m, x: m.exp(x) - 1, [1e-20, -40]),
    "sigmoid": (lambda m, x: m.sigmoid(x), WIDE),
    "1 - sigmoid": (lambda m, x: 1 - m.sigmoid(x), WIDE),
    "tanh": (lambda m, x: m.tanh(x), [-300, -40, 1e-20, 20]),
    "1 + tanh": (lambda m, x: 0.5 * (1 + m.tanh(x)), [-300, -40, 20]),
    "1 - tanh squared": (lambda m, x: 1 - m.tanh(x) ** 2, [-40, 0.3, 20]),
    "softplus": (lambda m, x: m.log(1 + m.exp(x)), WIDE),
    "softplus by log1p": (lambda m, x: m.log1p(2 * m.exp(x)), WIDE),
    "log sigmoid": (lambda m, x: m.log(m.sigmoid(x)), WIDE),
    "log of 1 - sigmoid": (lambda m, x: m.log10(1 - m.sigmoid(x)), WIDE),
    "log of ones - sigmoid": (lambda m, x: (lambda p: m.log(m.ones_like(p) - p))(m.sigmoid(x)), WIDE),
    "sigmoid by hand": (lambda m, x: 3 / (1 + m.exp(-x)), WIDE),
    "sigmoid as a share": (lambda m, x: 2 * m.exp(x) / (m.exp(x) + 1), WIDE),
    "sigmoid as a power": (lambda m, x: (1 + m.exp(-x)) ** -1, WIDE),
    "complement by hand": (lambda m, x: m.log(1 - 1 / (1 + m.exp(-x))), WIDE),
    "root of a sigmoid": (lambda m, x: m.sqrt(m.sigmoid(x)), WIDE),
    "root of a complement": (lambda m, x: (1 - m.sigmoid(x)) ** 0.25, WIDE),
    "log1mexp": (lambda m, x: m.log(1 - m.exp(x)), NEGATIVE),
    "log1mexp by log1p": (lambda m, x: m.log1p(-m.exp(x)), NEGATIVE),
    "log1mexp by expm1": (lambda m, x: m.log(-m.expm1(x)), NEGATIVE),
    "log1mexp of a square": (lambda m, x: m.log((m.exp(x) - 1) ** 2), [-104, -1e-30]),
    "inverse softplus": (lambda m, x: m.log(m.exp(x) - 1), [1e-20, 2, 800]),
    "log erfc": (lambda m, x: m.log(m.erfc(x)), DEVIATIONS),
    "1 - erf": (lambda m, x: 1 - m.erf(x), DEVIATIONS),
    "erf - 1": (lambda m, x: m.erf(x) - 1, DEVIATIONS),
    "1 - erfc": (lambda m, x: 1 - m.erfc(x), DEVIATIONS),
    "2 - erfc": (lambda m, x: 2 - m.erfc(x), DEVIATIONS),
    "log normal cdf": (lambda m, x: m.log(0.5 + 0.5 * m.erf(-x)), DEVIATIONS),
    "log normal tail": (lambda m, x: m.log(1 - (1 + m.erf(x)) / 2), DEVIATIONS),
}
# Sums of terms, which are right to within the rounding of the largest.
ABSOLUTE = {
    "log cosh": (lambda m, x: m.log(m.cosh(x)), WIDE),
    "log sinh": (lambda m, x: m.log(m.sinh(x)), [0.5, 800]),
    "log softplus": (lambda m, x: m.log(m.softplus(x)), WIDE),
    "log of tanh's slope": (lambda m, x: m.log(1 - m.tanh(x) ** 2), [-400, 0.5, 40]),
    "tanh by hand": (lambda m, x: (m.exp(x) - m.exp(-x)) / (m.exp(x) + m.exp(-x)), WIDE),
    "exp times sigmoid": (lambda m, x: m.exp(x) * m.sigmoid(-x), WIDE),
    "exp over exp": (lambda m, x: m.exp(x + 1) / m.exp(x), WIDE),
    "log odds": (lambda m, x: m.log(m.sigmoid(x) / (1 - m.sigmoid(x))), WIDE),
    "Mills' ratio": (lambda m, x: m.exp(-(x**2)) / m.erfc(x), [-3, 1, 30]),
    "exp plus a variable": (lambda m, x: m.log(m.exp(x) + x**2), WIDE),
    "between two sigmoids": (lambda m, x: m.log(m.sigmoid(x + 1) - m.sigmoid(x)), [-800, -2, 40, 200]),
    "Bernoulli": (lambda m, x: m.log(m.sigmoid(x) ** MASK * (1 - m.sigmoid(x)) ** (1 - MASK)), SCORES),
    "Bernoulli as a sum": (lambda m, x: m.log(MASK * m.sigmoid(x) + (1 - MASK) * (1 - m.sigmoid(x))), SCORES),
    "Bernoulli by switch": (lambda m, x: m.log(m.switch(MASK, m.sigmoid(x), 1 - m.sigmoid(x))), SCORES),
    "noisy or": (lambda m, x: m.log(1 - m.sigmoid(-x).prod(1)), [[-50, -60, -70], [900, 0, 1]]),
    "stick breaking": (lambda m, x: m.log((1 - m.sigmoid(x)).cumprod(1)), SCORES),
    "ones of another shape": (lambda m, x: m.log(m.ones_like(x) - m.sigmoid(x[0])), SCORES),
    "an array of ones": (lambda m, x: m.log(np.ones((3, 3)) + m.erf(-x / 30)), SCORES),
    "mixture by a product": (lambda m, x: m.log(m.exp(x).dot(WEIGHTS)), SCORES),
    "mixture of columns": (lambda m, x: m.log(m.dot(WEIGHTS, m.softmax(x))), SCORES),
    "log softmax": (lambda m, x: m.log(m.softmax(x, axis=0)), SCORES),
    "log of 1 - softmax": (lambda m, x: m.log(1 - m.softmax(x)), SCORES),
    "entropy": (lambda m, x: (m.softmax(x) * m.log2(m.softmax(x))).sum(1), SCORES),
    "picked": (lambda m, x: m.log(m.softmax(x).flatten()[ROWS * 3 + LABELS]), SCORES),
    "picked by a mask": (lambda m, x: m.log((m.softmax(x) * np.eye(3)).sum(1)), SCORES),
    "diagonal": (lambda m, x: m.log(m.softmax(x).T.diagonal()), SCORES),
    "repeated": (lambda m, x: m.log(m.repeat(m.tile(m.sigmoid(x), (2, 1)), 2, axis=1)), SCORES),
    "joined with a plain value": (lambda m, x: m.log(m.concatenate([m.softmax(x), x**2 + 1])), SCORES),
    "stacked scalars": (lambda m, x: m.log(1 - m.stack([m.sigmoid(x[0]), m.sigmoid(x[-1])])), WIDE),
    "complement of a padded": (lambda m, x: m.log(1 - m.switch(MASK, m.sigmoid(x), 0).flatten()), SCORES),
    "times an inverse": (lambda m, x: m.log(m.exp(x) * (1 / m.exp(x).sum(1, keepdims=True))), [[2.5e10, 2.5e10]]),
    "padded with ones": (lambda m, x: m.log(m.switch(MASK, m.softmax(x), 1)), SCORES),
    "a branch": (lambda m, x: m.log(m.ifelse(x[0, 1] > 1, m.softmax(x), m.sigmoid(x))), SCORES),
    "inside an op": (lambda m, x: m.log(m.named(lambda y: m.softmax(m.log(m.sigmoid(y))), x)), SCORES),
    "bounded above": (lambda m, x: m.log(m.minimum(m.softmax(x), 0.875)), SCORES),
    "clipped at 0": (lambda m, x: m.log(m.clip(m.sigmoid(x), 0, 0.875)), SCORES),
    "least likely": (lambda m, x: m.log(m.softmax(x).min(1)), SCORES),
    "ensemble": (lambda m, x: m.log((m.softmax(x) + m.softmax(2 * x)) / 2), SCORES),
    "log mean exp": (lambda m, x: m.log(m.exp(x).mean(1)), SCORES),
    "log sum exp of all": (lambda m, x: m.log(m.exp(x).sum()), SCORES),
    "equal terms far out": (lambda m, x: m.log(m.exp(x[0]) + m.exp(x[1]) + m.exp(x[2]) + 1), [1e9, 1e9, 1e9]),
    "log softmax over all": (lambda m, x: m.log(m.exp(x) / m.exp(x).sum()), [[1e9, 1e9], [1e9, 0]]),
    "log1p of mixed parts": (lambda m, x: m.log1p(-m.concatenate([m.sigmoid(x), m.exp(-x)])), [1e-25, 800]),
    "Python's sum": (lambda m, x: m.log(sum(m.exp(x[k]) for k in range(3))), SCORES),
    "mixture": (lambda m, x: m.log((WEIGHTS * m.exp(x)).sum(1)), SCORES),
    "mixture with a negative weight": (lambda m, x: m.log((np.array([2, 3, -0.125]) * m.exp(x)).sum(1)), SCORES),
    "softmax by hand": (lambda m, x: m.exp(x) / m.exp(x).sum(0), SCORES),
    "softmax over all": (lambda m, x: m.exp(x) / m.exp(x).sum(), SCORES),
    "softmax with a temperature": (lambda m, x: m.exp(x / 2) / m.exp(x / 2).sum(1).reshape((-1, 1)), SCORES),
    "softmax, transposed": (lambda m, x: (m.exp(x).T / m.exp(x).sum(1)).T, SCORES),
    "softmax with an epsilon": (lambda m, x: m.exp(x) / (m.exp(x).sum(1, keepdims=True) + 0.125), SCORES),
    "masked softmax": (lambda m, x: m.exp(x) * MASK / (m.exp(x) * MASK).sum(1, keepdims=True), SCORES),
    "renormalised": (lambda m, x: m.softmax(x) * MASK / (m.softmax(x) * MASK).sum(1, keepdims=True), SCORES),
    "attention": (lambda m, x: (m.exp(x) * x[::-1]).sum(1) / m.exp(x).sum(1), SCORES),
    "made in a loop": (lambda m, x: m.log(1 - m.scan(m.sigmoid, x)), SCORES),
    "a loop's state": (lambda m, x: m.log(m.states(lambda row, h: m.sigmoid(row + h), x)), SCORES),
    "a loop's last state": (lambda m, x: m.log(1 - m.states(lambda row, h: m.sigmoid(row + h), x)[0]), SCORES),
    "made in nested loops": (lambda m, x: m.log(m.scan(lambda row: m.scan(m.sigmoid, row), x)), SCORES),
    "taken in a loop": (lambda m, x: m.scan(lambda p, k: m.log(p[k]), m.softmax(x), LABELS), SCORES),
    "complement in a loop": (lambda m, x: m.scan(lambda p: m.log(1 - p), m.sigmoid(x)), SCORES),
    "picked in a loop": (lambda m, x: m.log(m.scan(lambda p, k: p[k], m.softmax(x), LABELS)), SCORES),
}
CASES = RELATIVE | ABSOLUTE


@cache
def exact(name):
    """The value, and the first two derivatives of a weighted sum along one direction."""
    formula, point = CASES[name]
    with mpmath.workdps(1000):
        x = each(mpmath.mpf)(np.array(point, float))
        step = mpmath.mpf(10) ** -60
        before, at, after = [np.asarray(formula(EXACT, x + k * step * direction(point))) for k in (-1, 0, 1)]
        results = at, (after - before) / (2 * step), (after - 2 * at + before) / step**2
        return [np.asarray(result).astype(float) for result in results]


def direction(point):
    return 1 + np.arange(np.size(point)).reshape(np.shape(point)) % 4 / 2


def check(name, mode=None):
    formula, point = CASES[name]
    point = np.array(point, float)
    [x] = variables(point)
    along = T.patternbroadcast(direction(point), x.broadcastable)
    value = formula(SYMBOLIC, x)
    first, second = sg.grad(value.sum(), x), sg.Rop(sg.Rop(value, x, along), x, along)
    got = sg.function([x], [value, first, second], mode)(point)
    want = exact(name)
    floor = 1e-300 if name in RELATIVE else 1e-9
    assert_allclose(got[0], want[0], rtol=1e-11, atol=floor)
    if name in RELATIVE:
        assert_allclose(got[1] * direction(point), want[1], rtol=1e-11, atol=floor)
    else:
        assert_allclose((got[1] * direction(point)).sum(), want[1].sum(), rtol=1e-11, atol=floor)
    assert_allclose(got[2], want[2], rtol=1e-9, atol=floor)


@pytest.mark.parametrize("name", CASES)
def test_by_the_reference_linker(name):
    check(name, sg.Mode("py", "fast_run").excluding("unsafe"))


@pytest.mark.parametrize(
    "name",
    [
        "tanh", "log sigmoid", "log1mexp", "log erfc", "log normal cdf", "log softplus", "log of 1 - softmax",
        "log mean exp", "log sum exp of all", "masked softmax", "Python's sum", "a loop's state", "taken in a loop",
    ],
)  # fmt: skip
def test_in_kernels(name, device):
    check(name)


def test_logarithms_of_determinants():
    a = T.dmatrix()
    det = nlinalg.det(a)
    value = np.diag([1e200, 2e200, 4e200])
    size = np.log(8) + 600 * np.log(10)
    for scale, expression in [(1, T.log(det)), (1, T.log(abs(det))), (0.5, T.log(T.sqrt(det))), (-1, T.log(1 / det))]:
        got, slope = sg.function([a], [expression, sg.grad(expression, a)])(value)
        assert_allclose(got, scale * size)
        assert_allclose(slope, scale * np.linalg.inv(value))
