"""Special functions on NumPy arrays: SciPy's, and those of their derivatives that it lacks."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

PARAMETERS = "ab"  # of the incomplete gamma and beta functions, as the names of their derivatives spell them
_STENCIL = (4 / 5, -1 / 5, 4 / 105, -1 / 280)  # of a central difference, from its middle outwards


def from_scipy(name: str, *arrays: np.ndarray) -> np.ndarray:
    import scipy.special

    function = getattr(scipy.special, name)
    return np.asarray(function(*[x.astype("float64") for x in arrays]))


def normal_density(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(np.square(x, dtype="float64") / -2) / math.sqrt(2 * math.pi))


def log_ndtr_slope(x: np.ndarray) -> np.ndarray:
    left = math.sqrt(2 / math.pi) / from_scipy("erfcx", x.astype("float64") / -math.sqrt(2))
    return np.asarray(np.where(x > 0, normal_density(x) / from_scipy("ndtr", x), left))


def psi_gap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(from_scipy("psi", a.astype("float64") + b) - from_scipy("psi", a))


def bessel_gap(x: np.ndarray) -> np.ndarray:
    """Far out, from the difference of the two asymptotic series."""
    a = np.abs(x, dtype="float64")
    terms = np.ones((2, *a.shape))
    far = np.zeros(a.shape)
    for k in range(1, 30):
        terms = np.array([term * ((2 * k - 1) ** 2 - 4 * n) / (8 * k * a) for n, term in enumerate(terms)])
        far += terms[0] - terms[1]
    near = from_scipy("i0e", a) - from_scipy("i1e", a)
    return np.asarray(np.where(a > 25, far / np.sqrt(2 * math.pi * a), near))


def _differenced(function: Callable[..., np.ndarray], k: int, step: np.ndarray, *point: np.ndarray) -> np.ndarray:
    def at(count: int) -> np.ndarray:
        return function(*point[:k], point[k] + count * step, *point[k + 1 :])

    return np.asarray(sum(weight * (at(j) - at(-j)) for j, weight in enumerate(_STENCIL, 1)) / step)


def derivative(name: str, by: str, *arrays: np.ndarray) -> np.ndarray:
    """SciPy has none, so it comes from differences of the smaller tail's logarithm. That leaves about ten digits."""
    *parameters, x = [array.astype("float64") for array in arrays]
    if len(parameters) == 1:
        parameters = [np.where((parameters[0] == 0) & (x > 0), 1e-100, parameters[0])]
        variances = parameters
    else:
        a, b = parameters
        variances = [a + a * a / b, b + b * b / a]  # the square of a change that moves the mean by a deviation
    lower = from_scipy(name, *parameters, x)
    is_lower = lower < 0.5

    def smaller(*point: np.ndarray) -> np.ndarray:
        return np.where(is_lower, from_scipy(name, *point, x), from_scipy(name + "c", *point, x))

    tail = smaller(*parameters)

    def log_slope(letters: str) -> np.ndarray:
        function: Callable[..., np.ndarray] = lambda *point: np.log(smaller(*point) / tail)  # noqa: E731
        for k in map(PARAMETERS.index, letters):
            function = partial(_differenced, function, k, np.minimum(parameters[k], np.sqrt(variances[k])) / 64)
        return function(*parameters)

    relative = log_slope(by) if len(by) == 1 else log_slope(by) + log_slope(by[0]) * log_slope(by[1])
    return np.asarray(np.where(np.isfinite(relative), np.where(is_lower, tail, -tail) * relative, lower * 0))


def gamma_density(a: np.ndarray, x: np.ndarray) -> np.ndarray:
    density = np.exp(from_scipy("xlogy", a.astype("float64") - 1, x) - x - from_scipy("gammaln", a))
    return _within(from_scipy("gammainc", a, x), density)


def beta_density(a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
    powers = from_scipy("xlogy", a.astype("float64") - 1, x) + from_scipy("xlog1py", b.astype("float64") - 1, -x)
    return _within(from_scipy("betainc", a, b, x), np.exp(powers - from_scipy("betaln", a, b)))


def _within(tail: np.ndarray, density: np.ndarray) -> np.ndarray:
    """A density is NaN just where its tail is. Where its formula has no value, it is 0."""
    return np.where(np.isnan(tail) | np.isnan(density), tail * 0, density)
