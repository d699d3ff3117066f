"""A few random losses on each device, and proof that their oracle is right and strict. `make fuzz` runs many more."""

import math
from collections import Counter

import numpy as np
import pytest

from tests.fuzz import jets
from tests.fuzz.extremes import Output, check, compare
from tests.fuzz.jets import mp


def test_random_losses_agree_with_mpmath(device):
    for seed in range(200 if device == "cpu" else 4):
        check(seed)


FUNCTIONS = {
    "exp": (mp.exp, [-30], [2]),
    "expm1": (mp.expm1, [-30], [1e-9]),
    "log": (mp.log, [1e-9], [3]),
    "reciprocal": (lambda x: 1 / x, [-3]),
    "sqrt": (mp.sqrt, [3]),
    "softplus": (lambda x: mp.log(1 + mp.exp(x)), [-200], [0.5], [200]),
    "log1mexp": (lambda x: mp.log(1 - mp.exp(x)), [-200], [-1e-9]),
    "log_erfc": (lambda x: mp.log(mp.erfc(x)), [-9], [0.1], [1e4]),
    "erfcx": (lambda x: mp.erfc(x) * mp.exp(x * x), [-3], [1e4]),
    "tanh": (mp.tanh, [-0.5], [200]),
    "softsign": (lambda x: x / (1 + abs(x)), [-3], [1e20]),
    "arcsinh": (mp.asinh, [-1e20], [0.5]),
    "arccosh": (mp.acosh, [1.5], [1e20]),
    "arcsin": (mp.asin, [-0.9]),
    "arccos": (mp.acos, [-0.9]),
    "arctan": (mp.atan, [-0.5], [1e20]),
    "arctanh": (mp.atanh, [-0.9]),
    "arctan2": (mp.atan2, [1, -2], [-1e20, 3]),
    "power": (mp.power, [3, 0], [3, 1], [0.5, 2.5]),
    "logsumexp": (lambda *row: mp.log(sum(map(mp.exp, row))), [1, 2, 3], [800, 801]),
    "logsoftmax": (lambda *row: row[0] - mp.log(sum(map(mp.exp, row))), [1, 2, 3], [800, 801]),
}
OF_ROWS = {"logsumexp": lambda *row: jets.logsumexp(row), "logsoftmax": lambda *row: jets.logsoftmax(row)[0]}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_oracle_agrees_with_differences_of_the_plain_formula(name):
    plain, *points = FUNCTIONS[name]
    function = OF_ROWS.get(name) or getattr(jets, name)
    for point in points:
        direction = np.array([0.5, -2, 1][: len(point)])
        inputs = [jets.variable(x, jets.Precision("float64"), k, direction[k]) for k, x in enumerate(point)]
        result = function(*inputs) * inputs[0]
        got = [result.number, *(slopes[k] for slopes in (result.gradient, result.hessian) for k in range(len(point)))]

        def partial(orders, point=point):
            return mp.diff(lambda *at: plain(*at) * at[0], point, orders.tolist())

        units = np.eye(len(point), dtype=int)
        with mp.workprec(700):
            wanted = [partial(0 * units[0]), *map(partial, units)]
            wanted += [sum(partial(a + b) * d for b, d in zip(units, direction.tolist(), strict=True)) for a in units]
        for number, value in zip(got, wanted, strict=True):
            assert abs(number.value - value) <= number.error * 1e-6


def test_the_tolerance_is_a_few_roundings():
    x = jets.variable(20, jets.Precision("float32"), "x", 1)
    slope = jets.softplus(x).hessian["x"]
    output = Output("slope", np.array([slope]))
    right = np.float32(math.exp(-20))
    assert not list(compare(output, np.array([right]), Counter()))
    for wrong in np.float32([0, np.nan, np.inf, right * 1.00001]):
        assert list(compare(output, np.array([wrong]), Counter()))
