"""The Bessel functions of any real order, against mpmath."""

from functools import cache

import mpmath
import numpy as np
import pytest
import scipy.special

import symgraph.tensor as T
from tests.helpers import run

RNG = np.random.default_rng(0)
TURNS = RNG.uniform(36, 500, 30)
# The series, its border with the expansions, those, and the zone in which J starts to oscillate.
SIZES = [(RNG.uniform(0, most, 30), RNG.uniform(0, most, 30)) for most in (3, 40, 100, 600)]
SIZES += [(abs(TURNS + RNG.uniform(-13, 13, 30) * np.cbrt(TURNS)), TURNS)]
SIZES += [(np.arange(0, 90, 3.0), RNG.uniform(20, 50, 30)), (RNG.uniform(0, 9, 10), 10 ** RNG.uniform(-30, 0, 10))]
SIZES += [(np.arange(1, 60, 6) + 2.0**-17, RNG.uniform(1, 50, 10))]
ORDERS, POINTS = np.hstack(SIZES)
ORDERS[::2] *= -1


def modified(v, x):
    """The value, and the size that its error is measured against."""
    v = abs(v) if mpmath.isint(v) else v
    value = mpmath.besseli(v, x)
    return value, max(abs(value), mpmath.besseli(abs(v), x))


def plain(v, x):
    value = mpmath.besselj(v, x)
    wave = mpmath.sqrt(2 / mpmath.pi / x) if x > max(abs(v), 1) else 0
    return value, max(abs(value), abs(mpmath.besselj(abs(v), x)), wave)


@cache
def exact(function, dtype):
    with mpmath.workdps(30):
        pairs = zip(ORDERS.astype(dtype).tolist(), POINTS.astype(dtype).tolist(), strict=True)
        return np.array([[float(n) for n in function(mpmath.mpf(v), mpmath.mpf(x))] for v, x in pairs]).T


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_accuracy(dtype, device):
    results = run(lambda v, x: [T.iv(v, x), T.jv(v, x)], ORDERS.astype(dtype), POINTS.astype(dtype))
    most = 1 if dtype == "float32" else 10 * (10 + abs(ORDERS) + POINTS)
    for got, function in zip(results, (modified, plain), strict=True):
        value, size = exact(function, dtype)
        with np.errstate(all="ignore"):
            rounded = value.astype(dtype)
            ulps = abs(got - value) / np.spacing(size.astype(dtype))
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(got[~finite], rounded[~finite])
        assert (ulps / most)[finite].max() <= 1


def test_edges_and_large_numbers(device):
    orders = [0, 1, -1, 2, -3, -0.5, 2.5, -2.5, 41, -41, np.nan]
    points = [0, -0.0, 1, -1, -50, 800, 1e9, np.inf, -np.inf, np.nan]
    v, x = [axis.ravel() for axis in np.meshgrid(orders, points)]
    v, x = np.append(v, [np.inf, 1e4, -1e4 - 0.25, 1e300]), np.append(x, [1, 1e4, 1e4, 1])
    # For a large order, J is Airy's function near its turning point.
    large = np.repeat([1e10, 1e14], 3)
    steps = np.tile([-3, 0, 2], 2)
    i, j = run(lambda v, x: [T.iv(v, x), T.jv(v, x)], np.append(v, large + steps * np.cbrt(large)), np.append(x, large))
    modest = ~(x >= 1e9) | ~np.isfinite(x)  # SciPy gives up on I before it overflows
    np.testing.assert_allclose(i[: len(v)][modest], scipy.special.iv(v, x)[modest], 1e-12)
    np.testing.assert_allclose(j[: len(v)], scipy.special.jv(v, x), 1e-10)
    np.testing.assert_allclose(j[len(v) :], np.cbrt(2 / large) * scipy.special.airy(np.cbrt(2) * steps)[0], 1e-5)
