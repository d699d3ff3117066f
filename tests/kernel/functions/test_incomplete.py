"""The incomplete gamma and beta functions and their derivatives, in units in the last place, against mpmath."""

import itertools
from functools import cache

import mpmath
import numpy as np
import pytest
import scipy.special

import symgraph as sg
import symgraph.tensor as T
from tests.helpers import run
from tests.kernel.functions.test_special import precisely, ulps

COUNT = 6  # points of each kind
# For a tail or a density, and for a derivative by a parameter. A float32 is rounded from a float64.
LIMITS = {"float32": (1, 1), "float64": (40, 100)}


def fraction(first, term):
    """1 / (first + p1 / (q1 + ...)), by Lentz's method. mpmath's own functions give up on large parameters."""
    c, d = mpmath.inf, 1 / first
    value = d
    for n in itertools.count(1):
        p, q = term(n)
        c, d = q + p / c, 1 / (q + p * d)
        value *= c * d
        if abs(c * d - 1) < mpmath.eps * 1e6:
            return value


def gamma_density(a, x):
    return mpmath.exp((a - 1) * mpmath.log(x) - x - mpmath.loggamma(a))


def beta_density(a, b, x):
    return x ** (a - 1) * (1 - x) ** (b - 1) / mpmath.beta(a, b)


def gamma_tail(a, x):
    """The lower tail, or minus the upper. DLMF 8.9.1 and 8.9.2."""
    if x < a + 3:
        rest = fraction(a, lambda n: ((-a - n // 2) * x if n % 2 else n // 2 * x, a + n))
    else:
        rest = -fraction(x + 1 - a, lambda n: (n * (a - n), x + 1 - a + 2 * n))
    return gamma_density(a, x) * x * rest


def beta_tail(a, b, x):
    """Likewise. DLMF 8.17.22."""
    sign = 1 if x < (a + 1) / (a + b + 2) else -1
    p, q, t = (a, b, x) if sign > 0 else (b, a, 1 - x)

    def term(n):
        m = n // 2
        return (-(p + m) * (p + q + m) if n % 2 else m * (q - m)) * t / ((p + n - 1) * (p + n)), 1

    return sign * beta_density(a, b, x) * x * (1 - x) / p * fraction(mpmath.mpf(1), term)


def derivative(function, k):
    def at(*point):
        step = point[k] * mpmath.mpf(10) ** -18
        up, down = [function(*point[:k], point[k] + move, *point[k + 1 :]) for move in (step, -step)]
        return (up - down) / (2 * step)

    return at


@cache
def points(name, dtype):
    rng = np.random.default_rng(0)

    def spread(low, high):
        return 10 ** rng.uniform(low, high, COUNT)

    def deviations(most):
        return rng.uniform(-most, most, COUNT)

    if name == "gammainc":
        large = spread(2, 6)
        kinds = [(spread(-1, 1), spread(-1, 1)), (spread(-12, 0), spread(-2, 1)), (spread(-3, 3), spread(-9, 2.8))]
        kinds += [(large, np.abs(large + deviations(most) * np.sqrt(large))) for most in (4, 35)]
    else:
        kinds = [(spread(-1, 1), spread(-1, 1), rng.random(COUNT)), (spread(-9, 1), spread(-9, 1), rng.random(COUNT))]
        kinds += [(spread(-3, 2), spread(-3, 2), spread(-12, 0)), (spread(-3, 2), spread(-3, 2), 1 - spread(-6, 0))]
        b = spread(2, 12)
        kinds.append((spread(-3, 2), b, spread(-2, 2) / b))
        for most in (4, 30):
            a, b = spread(2, 5), spread(2, 9)
            kinds.append((a, b, scipy.special.expit(np.log(a / b) + deviations(most) * np.sqrt(1 / a + 1 / b))))
    return list(np.hstack(kinds).astype(dtype)[:, :: 3 if dtype == "float32" else 1])


@cache
def exact(name, dtype):
    """The two tails, then the derivative by each argument."""
    tail, density = (gamma_tail, gamma_density) if name == "gammainc" else (beta_tail, beta_density)
    inputs = points(name, dtype)
    tails = precisely(lambda *point: (lambda t: (t, 1 - t) if t > 0 else (1 + t, -t))(tail(*point)), *inputs)
    slopes = [precisely(derivative(tail, k), *inputs) for k in range(len(inputs) - 1)]
    return [*zip(*tails, strict=True), *slopes, precisely(density, *inputs)]


def with_slopes(name):
    def build(*inputs):
        lower = getattr(T.special, name)(*inputs)
        return [lower, getattr(T.special, name + "c")(*inputs), *T.grad(lower.sum(), inputs)]

    return build


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["gammainc", "betainc"])
def test_tails_and_gradients(name, dtype, device):
    results = run(with_slopes(name), *points(name, dtype))
    lower, upper, *slopes, density = [ulps(*pair) for pair in zip(results, exact(name, dtype), strict=True)]
    assert max(lower, upper, density) <= LIMITS[dtype][0]
    assert max(slopes) <= LIMITS[dtype][1]


@pytest.mark.parametrize("name", ["gammainc", "betainc"])
def test_the_edges_are_scipys(name, device):
    parameters = [-1, 0, 0.5, 1, 2, np.inf, np.nan]
    ranges = [parameters] * 2 if name == "gammainc" else [parameters, parameters, [-1, 0, 0.25, 1, 2, np.nan]]
    inputs = [part.ravel() for part in np.meshgrid(*ranges)]
    results = run(with_slopes(name), *inputs)
    np.testing.assert_allclose(results[0], getattr(scipy.special, name)(*inputs), 1e-13)
    np.testing.assert_allclose(results[1], getattr(scipy.special, name + "c")(*inputs), 1e-13)
    np.testing.assert_allclose(results, run(with_slopes(name), *inputs, mode=sg.Mode("py")), 1e-9)


@pytest.mark.parametrize("name", ["gammainc", "betainc"])
def test_second_derivatives(name):
    tail = gamma_tail if name == "gammainc" else beta_tail
    inputs = [x[::5] for x in points(name, "float64")]
    pairs = list(itertools.product(range(len(inputs)), range(len(inputs) - 1)))

    def build(*xs):
        slopes = T.grad(getattr(T.special, name)(*xs).sum(), xs)
        return [T.grad(slopes[j].sum(), xs[i]) for i, j in pairs]

    for (i, j), got in zip(pairs, run(build, *inputs), strict=True):
        with mpmath.workdps(90):
            wanted = [
                derivative(derivative(tail, j), i)(*map(mpmath.mpf, point)) for point in zip(*inputs, strict=True)
            ]
        np.testing.assert_allclose(got, np.array(wanted, float), 1e-5, 1e-300)  # by a huge b, about b / a ULPs are lost


def test_a_third_derivative_by_a_parameter_is_refused():
    a = T.dscalar()
    with pytest.raises(sg.gradient.NullTypeGradError, match="only two derivatives"):
        T.grad(T.grad(T.grad(T.special.gammainc(a, 2), a), a), a)


def test_huge_parameters_stay_between_the_limits():
    a = 10.0 ** np.arange(10, 301, 10)
    for ratio, wanted in ((0.999, 0), (1.001, 1)):
        np.testing.assert_array_equal(run(T.special.gammainc, a, a * ratio), wanted)
        np.testing.assert_array_equal(run(T.special.betainc, a, a, a * 0 + ratio / 2), wanted)
    np.testing.assert_allclose(run(T.special.gammainc, a, a), 0.5 + 1 / np.sqrt(18 * np.pi * a), 1e-15)
    np.testing.assert_allclose(
        run(T.special.betainc, a * 0 + 2.5, a * 1e7, 3e-7 / a), scipy.special.gammainc(2.5, 3), 1e-14
    )


def test_a_result_does_not_depend_on_its_neighbours():
    inputs = points("betainc", "float64")
    variables = T.dvectors(3)
    function = sg.function(variables, T.special.betainc(*variables))
    alone = [function(*[x[k : k + 1] for x in inputs])[0] for k in range(len(inputs[0]))]
    order = np.random.default_rng(0).permutation(len(alone))
    np.testing.assert_array_equal(function(*[x[order] for x in inputs]), np.array(alone)[order])
