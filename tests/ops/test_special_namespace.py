"""The functions of T.special that are compositions, against SciPy."""

import numpy as np
import pytest
import scipy.special

import symgraph as sg
import symgraph.tensor as T
from tests.helpers import rand, run

EDGES = [np.nan, -np.inf, -2.5, -1, -0.0, 0, 1e-20, 0.2, 0.5, 0.5 + 2**-20, 0.9, 1, 3, 40.5, np.inf]
FINITE = [np.nan, -1, 1e-3, 0.5, 1, 3, 40.5]
GRIDS = {
    **dict.fromkeys(["logit", "entr", "exprel", "gammasgn", "expit", "log_expit", "digamma"], (EDGES,)),
    **dict.fromkeys(["xlogy", "xlog1py"], (EDGES, EDGES)),
    **dict.fromkeys(["rel_entr", "kl_div", "chdtr", "chdtrc"], (FINITE, [0, *FINITE])),
    **dict.fromkeys(["pdtr", "pdtrc"], (FINITE[1:], [0, *FINITE])),
    "beta": ([-2.25, 0, 0.5, 3, 40.5], [-0.5, 1e-3, 7]),
    "stdtr": (FINITE, [*EDGES, -1e6, 1e-5]),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", GRIDS)
def test_values_and_edges(name, dtype):
    inputs = [part.ravel().astype(dtype) for part in np.meshgrid(*GRIDS[name])]
    got = run(getattr(T.special, name), *inputs)
    with np.errstate(all="ignore"):
        wanted = getattr(scipy.special, name)(*[x.astype("float64") for x in inputs]).astype(dtype)
    assert got.dtype == dtype
    np.testing.assert_allclose(got, wanted, 2e-5 if dtype == "float32" else 1e-11)


def test_gradients_where_a_formula_changes():
    x = np.array([0, 1e-9, 0.25, -0.7])
    for function in (T.special.exprel, lambda t: T.special.stdtr(3.5, t), lambda p: T.special.logit(p / 2 + 0.5)):
        sg.gradient.verify_grad(function, [x], rng=np.random.RandomState(0))


@pytest.mark.parametrize("axis", [None, 1, (0, 2)])
def test_sums_of_exponentials_take_scipys_axes(axis):
    x, b = rand(2, 3, 4) * 900, rand(3, 4, seed=1)

    def results(special, x, b):
        signed = special.logsumexp(x, axis, b, return_sign=True)
        return [special.softmax(x, axis), special.log_softmax(x, axis), special.logsumexp(x, axis, None, True), *signed]

    for got, wanted in zip(run(lambda x, b: results(T.special, x, b), x, b), results(scipy.special, x, b), strict=True):
        assert got.shape == np.shape(wanted)
        np.testing.assert_allclose(got, wanted, 1e-12, 1e-13)


def test_a_weight_of_zero_hides_any_exponent():
    got = run(lambda a, b: T.special.logsumexp(a, b=b), np.array([1e4, 1, np.inf]), np.array([0.0, 2, 0]))
    np.testing.assert_allclose(got, 1 + np.log(2))


def test_multigammaln():
    a = rand(5) + 3
    np.testing.assert_allclose(run(lambda a: T.special.multigammaln(a, 4), a), scipy.special.multigammaln(a, 4), 1e-14)
    with pytest.raises(ValueError, match="d must be a positive int, not 2"):
        T.special.multigammaln(a, 2.5)


def test_scipys_ufuncs_take_variables():
    x = rand(5) * 0.4 + 0.5

    def formula(x):
        return scipy.special.betainc(2, 3, x) + scipy.special.log_ndtr(x) + scipy.special.logit(x)

    np.testing.assert_allclose(run(formula, x), formula(x), 1e-13)


def test_complex_numbers_are_refused_by_name():
    with pytest.raises(TypeError, match="logit: it is not defined on complex"):
        T.special.logit(T.zvector())
