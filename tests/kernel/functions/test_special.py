"""The special functions and the sine, in units in the last place (ULPs), against mpmath."""

from functools import cache

import mpmath
import numpy as np
import pytest
import scipy.special

import symgraph.tensor as T
from tests.helpers import run

RNG = np.random.default_rng(0)


def between(low, high, count=150):
    return RNG.uniform(low, high, count)


def spread(low, high, count=80):
    return 10 ** RNG.uniform(low, high, count)


def erfcinv(q):
    with mpmath.workdps(80):
        return mpmath.erfinv(1 - q)


NEAR_TURNS = RNG.integers(1, 600_000, 80) * (np.pi / 2)
ANGLES = [between(-7, 7), spread(-20, 6), -spread(5, 30), NEAR_TURNS]
# The exact function, where to try it, and the most ULPs. A fourth item is the size below which error is absolute,
# for zeros that lie between floats.
FUNCTIONS = {
    "sin": (mpmath.sin, ANGLES, 2.5),
    "cos": (mpmath.cos, ANGLES, 2.5),
    "erf": (mpmath.erf, [between(-2, 2), between(2, 7), spread(-30, 0)], 2),
    "erfc": (mpmath.erfc, [between(-3, 2), between(2, 9), spread(-30, 0)], 6),
    "erfcx": (lambda x: mpmath.erfc(x) * mpmath.exp(x * x), [between(-9, 9), spread(-9, 9)], 6),
    "erfinv": (mpmath.erfinv, [between(-1, 1), spread(-30, 0), 1 - spread(-7, 0)], 6),
    "erfcinv": (erfcinv, [between(0, 2), spread(-37, 0)], 6),
    "gammaln": (mpmath.loggamma, [between(0, 3), between(3, 12), spread(-30, 30), 1 + spread(-6, -1)], 6),
    "psi": (mpmath.digamma, [between(0, 4), between(4, 30), spread(-30, 30)], 6, 1),
    "tri_gamma": (lambda x: mpmath.psi(1, x), [between(-9, 9), spread(-15, 15)], 8),
    "i0": (lambda x: mpmath.besseli(0, x), [between(-25, 25), between(25, 90), spread(-20, 0)], 8),
    "i1": (lambda x: mpmath.besseli(1, x), [between(-25, 25), between(25, 90), spread(-20, 0)], 8),
}
EDGES = [np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 2, -2, 0.5, -0.5, -2.3, -7.75, 3, 26, -26, 700, -700, 1e30, -1e-30]
SCIPY = {"sin": np.sin, "cos": np.cos, "tri_gamma": lambda x: scipy.special.polygamma(1, x)}


@cache
def exact(name, dtype):
    """The points, and each value as a float64 and what that leaves over."""
    points = np.concatenate(FUNCTIONS[name][1]).astype(dtype)
    with mpmath.workdps(40):
        values = [FUNCTIONS[name][0](mpmath.mpf(float(x))) for x in points]
        return points, np.array([(float(value), float(value - float(value))) for value in values]).T


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_accuracy_and_edges(dtype, device):
    names = [name for name in FUNCTIONS if device == "cpu" or name not in ("sin", "cos")]  # GPUs have their own
    edges = np.array(EDGES, dtype)
    inputs = [np.concatenate([edges, exact(name, dtype)[0]]) for name in names]
    results = run(lambda *xs: [getattr(T, name)(x) for name, x in zip(names, xs, strict=True)], *inputs)
    too_wrong = {}
    for name, result in zip(names, results, strict=True):
        with np.errstate(all="ignore"):
            wanted = (SCIPY.get(name) or getattr(scipy.special, name))(edges.astype("float64")).astype(dtype)
        np.testing.assert_allclose(result[: len(edges)], wanted, 200 * np.finfo(dtype).eps, err_msg=name)
        _, _, most, *floor = FUNCTIONS[name]
        value, rest = exact(name, dtype)[1]
        unit = np.spacing(np.maximum(np.abs(value), floor or 0).astype(dtype))
        if not (ulps := np.max(np.abs(result[len(edges) :] - value - rest) / unit)) <= most:
            too_wrong[name] = ulps
    assert too_wrong == {}


def test_a_large_angle_does_not_change_its_neighbours():
    x = between(-7, 7, 37)
    mixed = np.where(np.arange(37) % 5, x, 1e15)
    assert np.array_equal(run(T.sin, mixed)[mixed == x], run(T.sin, x)[mixed == x])
    np.testing.assert_allclose(run(lambda v: T.sin(v).sum(), mixed), np.sin(mixed).sum(), rtol=1e-13)
