"""The special functions and the sine, in units in the last place (ULPs), against mpmath."""

import math
from functools import cache

import mpmath
import numpy as np
import pytest
import scipy.special

import symgraph.tensor as T
from symgraph.device.registry import open_device
from tests.helpers import run

RNG = np.random.default_rng(0)


def between(low, high, count=150):
    return RNG.uniform(low, high, count)


def spread(low, high, count=80):
    return 10 ** RNG.uniform(low, high, count)


def erfcinv(q):
    with mpmath.workdps(80):
        return mpmath.erfinv(1 - q)


def ndtri(p):
    return mpmath.findroot(lambda x: mpmath.log(mpmath.ncdf(x) / p), scipy.special.ndtri(float(p)))


def log_ndtr(x):
    return mpmath.log1p(-mpmath.ncdf(-x)) if x > 0 else mpmath.log(mpmath.ncdf(x))


def scaled_bessel(order):
    return lambda x: mpmath.besseli(order, x) * mpmath.exp(-abs(x))


BESSEL = [between(-25, 25), spread(-20, 20), between(7, 9, 50)]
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
    "i0e": (scaled_bessel(0), BESSEL, 8),
    "i1e": (scaled_bessel(1), BESSEL, 8),
    "j0": (mpmath.j0, BESSEL, 6, 0.5),
    "j1": (mpmath.j1, BESSEL, 8, 0.5),
    "ndtr": (mpmath.ncdf, [between(-3, 6), between(-38, -3)], 6),
    "log_ndtr": (log_ndtr, [between(-3, 3), between(3, 38), -spread(0, 18)], 7),
    "ndtri": (ndtri, [between(0, 1, 80), spread(-37, 0), 1 - spread(-7, 0, 30)], 7),
    "gamma": (mpmath.gamma, [between(-12, 12), between(-34, 35), spread(-30, 0)], 7),
}
EDGES = [np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 2, -2, 0.5, -0.5, -2.3, -7.75, 3, 26, -26, 700, -700, 1e30, -1e-30]
SCIPY = {"sin": np.sin, "cos": np.cos, "tri_gamma": lambda x: scipy.special.polygamma(1, x)}
# SciPy rounds a multiple or a shift of a large argument, so mpmath gives these values up to the size listed.
ROUNDED_BY_SCIPY = {"j0": np.inf, "j1": np.inf, "ndtr": 100, "log_ndtr": 100}


@cache
def exact(name, dtype):
    """The points, and each value as a float64 and what that leaves over."""
    points = np.concatenate(FUNCTIONS[name][1]).astype(dtype)
    with mpmath.workdps(40):
        values = [FUNCTIONS[name][0](mpmath.mpf(float(x))) for x in points]
        return points, np.array([(float(value), float(value - float(value))) for value in values]).T


def flushes_subnormals(name):
    if not name.startswith("opencl"):
        return False
    import pyopencl

    return not open_device(name).device.single_fp_config & pyopencl.device_fp_config.DENORM


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_accuracy_and_edges(dtype, device):
    names = [
        name for name in FUNCTIONS if device == "cpu" or name not in ("sin", "cos", "gamma")
    ]  # GPUs have their own
    edges = np.array(EDGES, dtype)
    inputs = [np.concatenate([edges, exact(name, dtype)[0]]) for name in names]
    results = run(
        lambda *xs: [
            (getattr(T.special, name, None) or getattr(T, name))(x) for name, x in zip(names, xs, strict=True)
        ],
        *inputs,
    )
    too_wrong = {}
    for name, result in zip(names, results, strict=True):
        with np.errstate(all="ignore"):
            wanted = (SCIPY.get(name) or getattr(scipy.special, name))(edges.astype("float64")).astype(dtype)
        if name in ROUNDED_BY_SCIPY:
            far = (np.abs(edges) > 9) & (np.abs(edges) < ROUNDED_BY_SCIPY[name])
            wanted[far] = [float(value) for value in precisely(FUNCTIONS[name][0], edges[far])]
        np.testing.assert_allclose(result[: len(edges)], wanted, 200 * np.finfo(dtype).eps, err_msg=name)
        _, _, most, *floor = FUNCTIONS[name]
        value, rest = exact(name, dtype)[1]
        unit = np.spacing(np.maximum(np.abs(value), floor or 0).astype(dtype))
        if flushes_subnormals(device):
            unit[np.abs(value) < np.finfo(dtype).tiny] = np.finfo(dtype).tiny
        if not (ulps := np.max(np.abs(result[len(edges) :] - value - rest) / unit)) <= most:
            too_wrong[name] = ulps
    assert too_wrong == {}


def ulps(got, values, floor=0):
    """The largest error of an array against mpmath's numbers. Below `floor`, errors are absolute."""
    with np.errstate(over="ignore"):
        rounded = np.array([float(value) for value in values]).astype(got.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    errors = np.array([float(abs(mpmath.mpf(float(x)) - value)) for x, value in zip(got, values, strict=True)])
    return np.max(errors[finite] / np.spacing(np.maximum(np.abs(rounded), floor))[finite])


def precisely(function, *arrays):
    with mpmath.workdps(60):
        return [function(*[mpmath.mpf(float(x)) for x in point]) for point in zip(*arrays, strict=True)]


def test_the_far_tails_of_float64(device):
    p = spread(-323, -37, 40)
    x = np.concatenate([between(-184, -35, 30), between(35, 171.6, 30), [171.62]])
    quantiles, factorials = run(lambda p, x: [T.special.ndtri(p), T.gamma(x)], p, x)
    assert ulps(quantiles, precisely(ndtri, p)) <= 3
    if device == "cpu":  # GPUs have their own
        assert ulps(factorials, precisely(mpmath.gamma, x)) <= 7
        assert list(run(T.gamma, np.arange(1.0, 24))) == [math.factorial(n) for n in range(23)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_polygamma(dtype, device):
    n = np.concatenate([RNG.integers(1, 6, 60), RNG.integers(6, 150, 30), RNG.integers(1, 5, 20) * 2 - 1]).astype(dtype)
    x = np.concatenate([spread(-5, 9, 60), spread(0, 3, 30), between(-30, 0, 20)]).astype(dtype)
    assert ulps(run(T.special.polygamma, n, x), precisely(mpmath.psi, n, x)) <= 8
    grid = np.meshgrid([0, 1, 2, 3, 1.5, -1, np.nan], [0, -1, -2.25, 0.5, 7, np.inf, np.nan])
    n, x = (part.ravel().astype(dtype) for part in grid)
    with np.errstate(all="ignore"):
        wanted = scipy.special.polygamma(n.astype("float64"), x.astype("float64"))
    np.testing.assert_allclose(run(T.special.polygamma, n, x), wanted, 50 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_betaln_and_its_gradient(dtype, device):
    a, b = (np.concatenate([spread(-12, 12), between(0, 9, 80)]).astype(dtype) for _ in "ab")
    value, slope = run(lambda a, b: [T.special.betaln(a, b), T.grad(T.special.betaln(a, b).sum(), a)], a, b)
    assert ulps(value, precisely(lambda a, b: mpmath.log(mpmath.beta(a, b)), a, b), floor=2) <= 6
    assert ulps(slope, precisely(lambda a, b: mpmath.psi(0, a) - mpmath.psi(0, a + b), a, b)) <= 10
    a, b = (part.ravel().astype(dtype) for part in np.meshgrid(*[[0, -0.5, -2.25, 1, 3, np.nan]] * 2))
    wanted = scipy.special.betaln(a.astype("float64"), b.astype("float64"))
    np.testing.assert_allclose(run(T.special.betaln, a, b), wanted, 50 * np.finfo(dtype).eps, 1e-15)


SLOPES = {
    "ndtr": (mpmath.npdf, [between(-38, 38, 60)], 4),
    "log_ndtr": (lambda x: mpmath.npdf(x) / mpmath.ncdf(x), [between(-9, 38, 60), -spread(0, 15, 20)], 8),
    "ndtri": (lambda p: 1 / mpmath.npdf(ndtri(p)), [between(0, 1, 20), spread(-37, 0, 20)], 600),
    "i0e": (lambda x: scaled_bessel(1)(x) - mpmath.sign(x) * scaled_bessel(0)(x), BESSEL[1:], 16),
    "i1e": (lambda x: mpmath.diff(scaled_bessel(1), x, h=x * 1e-15), [spread(-9, 0, 20), spread(0.5, 12, 40)], 60),
    "log1mexp": (lambda x: -1 / mpmath.expm1(-x), [-spread(-30, 1.9, 40)], 4),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gradients_keep_their_digits(dtype, device):
    inputs = [np.concatenate(points).astype(dtype) for _, points, _ in SLOPES.values()]

    def slopes(*xs):
        return [T.grad(getattr(T.special, name)(x).sum(), x) for name, x in zip(SLOPES, xs, strict=True)]

    results = zip(SLOPES, inputs, run(slopes, *inputs), strict=True)
    errors = {name: ulps(got, precisely(SLOPES[name][0], x)) for name, x, got in results}
    assert {name: error for name, error in errors.items() if not error <= SLOPES[name][2]} == {}


@pytest.mark.parametrize(("formula", "sign"), [(lambda p: p, 1), (lambda p: 1 - p, -1)])
def test_the_logarithm_of_ndtr_is_stable(formula, sign):
    def build(x):
        y = T.log(formula(T.special.ndtr(x)))
        slope = T.grad(y.sum(), x)
        return [y, slope, T.grad(slope.sum(), x)]

    x = np.array([-1e6, -300, -40, -1, 0, 2, 9, 30]) * sign
    for order, got in enumerate(run(build, x)):
        wanted = precisely(lambda x, order=order: mpmath.diff(lambda t: log_ndtr(t * sign), x, order), x)
        np.testing.assert_allclose(got, np.array(wanted, float), 1e-13)


def test_a_large_angle_does_not_change_its_neighbours():
    x = between(-7, 7, 37)
    mixed = np.where(np.arange(37) % 5, x, 1e15)
    assert np.array_equal(run(T.sin, mixed)[mixed == x], run(T.sin, x)[mixed == x])
    np.testing.assert_allclose(run(lambda v: T.sin(v).sum(), mixed), np.sin(mixed).sum(), rtol=1e-13)
