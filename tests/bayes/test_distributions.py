"""The log density of every continuous distribution, and its gradients, against PyTensor's Python linker."""

import inspect
import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.pytensorf import rewrite_pregrad

from tests.bayes.oracle import in_python, natively

# Two ordinary values for each kind of argument, and then extreme ones.
REAL = [0.3, -1.7, -300.0, 1e5]
POSITIVE = [0.8, 2.5, 1e-6, 1e4]
VALUES = [0.4, 1.9, -0.6, 0.0, 1.0, 1 - 1e-12, 1e-12, 1e-100, -40.0, 700.0, 1e8, -1e8, 1e100]
UNDERFLOW = np.log(np.finfo(float).tiny)
GRID = np.linspace(-2, 3, 9)

UNIVARIATE = {
    pm.AsymmetricLaplace: {"kappa": POSITIVE, "mu": REAL, "b": POSITIVE},
    pm.Beta: {"alpha": POSITIVE, "beta": POSITIVE},
    pm.Cauchy: {"alpha": REAL, "beta": POSITIVE},
    pm.ChiSquared: {"nu": POSITIVE},
    pm.ExGaussian: {
        "mu": REAL,
        "sigma": POSITIVE,
        "nu": [0.8, 2.5, 1e4],
    },  # for a small nu, the gradient is all rounding
    pm.Exponential: {"lam": POSITIVE},
    pm.Flat: {},
    pm.Gamma: {"alpha": POSITIVE, "beta": POSITIVE},
    pm.Gumbel: {"mu": REAL, "beta": POSITIVE},
    pm.HalfCauchy: {"beta": POSITIVE},
    pm.HalfFlat: {},
    pm.HalfNormal: {"sigma": POSITIVE},
    pm.HalfStudentT: {"nu": POSITIVE, "sigma": POSITIVE},
    pm.HurdleGamma: {"psi": [0.3, 0.8, 1e-12], "alpha": POSITIVE, "beta": POSITIVE},
    pm.HurdleLogNormal: {"psi": [0.3, 0.8, 1e-12], "mu": REAL, "sigma": POSITIVE},
    pm.InverseGamma: {"alpha": POSITIVE, "beta": POSITIVE},
    pm.Kumaraswamy: {"a": POSITIVE, "b": POSITIVE},
    pm.Laplace: {"mu": REAL, "b": POSITIVE},
    pm.LogNormal: {"mu": REAL, "sigma": POSITIVE},
    pm.Logistic: {"mu": REAL, "s": POSITIVE},
    pm.LogitNormal: {"mu": REAL, "sigma": POSITIVE},
    pm.Moyal: {"mu": REAL, "sigma": POSITIVE},
    pm.Normal: {"mu": REAL, "sigma": POSITIVE},
    pm.Pareto: {"alpha": POSITIVE, "m": [0.2, *POSITIVE]},
    pm.Rice: {"nu": POSITIVE, "sigma": POSITIVE},
    pm.SkewNormal: {"alpha": REAL, "mu": REAL, "sigma": POSITIVE},
    pm.SkewStudentT: {"a": POSITIVE, "b": POSITIVE, "mu": REAL},
    pm.StudentT: {"nu": POSITIVE, "mu": REAL, "sigma": POSITIVE},
    pm.Triangular: {"lower": [-1.0, -1e9], "c": [0.5, 1e-9], "upper": [2.0, 1e9]},
    pm.TruncatedNormal: {"mu": REAL, "sigma": POSITIVE, "lower": [-1.0, -1e9], "upper": [2.0, 1e9]},
    pm.Uniform: {"lower": [-1.0, -1e9], "upper": [2.0, 1e9]},
    pm.VonMises: {"mu": REAL, "kappa": POSITIVE},
    pm.Wald: {"mu": POSITIVE, "lam": POSITIVE},
    pm.Weibull: {"alpha": POSITIVE, "beta": POSITIVE},
}


def assert_agree(f, points, rtol):
    """We may have a number where PyTensor gives NaN, or takes the log of a density that has underflowed."""
    oracle = in_python(f)
    for point in points:
        with np.errstate(all="ignore"):
            expected = oracle(*point)
        results = f(*point)
        underflows = np.isneginf(expected[0]) & np.isfinite(results[0]) & (results[0] < UNDERFLOW)
        for k, (found, wanted) in enumerate(zip(results, expected, strict=True)):
            found = np.where(np.isnan(wanted) | underflows, wanted, found)
            np.testing.assert_allclose(found, wanted, rtol=rtol, atol=rtol, err_msg=f"output {k}")


@pytest.mark.parametrize("family", UNIVARIATE, ids=lambda family: family.__name__)
def test_univariate(family):
    domains = UNIVARIATE[family]
    parameters = {name: pt.dvector(name) for name in domains}
    inputs = [pt.dvector("value"), *parameters.values()]
    logp = rewrite_pregrad(pm.logp(family.dist(**parameters), inputs[0]))
    f = natively(pm.compile, inputs, [logp, *pt.grad(logp.sum(), inputs, disconnected_inputs="ignore")])
    grid = np.array(list(itertools.product(VALUES, *domains.values()))).T
    assert np.isfinite(f(*grid)[0][0])
    assert_agree(f, [grid, -grid[:, :3]], rtol=1e-7)  # the second has parameters that are not allowed


# The others are parts of a model, whose free variables are moved to ordinary and extreme points.

rng = np.random.default_rng(0)
RING = np.roll(np.eye(4, dtype=int), 1, 0) + np.roll(np.eye(4, dtype=int), -1, 0)


def location(shape=()):
    return pm.Flat("location", shape=shape)


def scale(shape=(), name="scale"):
    return pm.HalfFlat(name, shape=shape)


def covariance(size, name="scale"):
    return pt.diag(scale(size, name)) + 0.3


def start(size=()):
    return pm.Normal.dist(shape=size)


def vector_start():
    return pm.MvNormal.dist(np.zeros(2), np.eye(2))


def gaussian_process(kind):
    return kind(cov_func=scale() * pm.gp.cov.Matern32(1, scale(name="length")))


def hilbert_space(cov_func):
    return pm.gp.HSGP(m=[5], c=2, cov_func=cov_func)


MODELS = {
    "CAR": lambda: pm.CAR("x", location(4), RING, pm.Uniform("alpha"), scale()),
    "ICAR": lambda: pm.ICAR("x", RING, scale()),
    "Dirichlet": lambda: pm.Dirichlet("x", scale(3)),
    "KroneckerNormal": lambda: pm.KroneckerNormal("x", location(6), [covariance(2), covariance(3, "other")], sigma=0.5),
    "LKJCholeskyCov": lambda: pm.LKJCholeskyCov("x", n=3, eta=2, sd_dist=pm.Exponential.dist(scale())),
    "LKJCorr": lambda: pm.LKJCorr("x", n=3, eta=2),
    "MatrixNormal": lambda: pm.MatrixNormal("x", location((2, 3)), rowcov=covariance(2), colcov=covariance(3, "other")),
    "MvNormal": lambda: pm.MvNormal("x", location(3), covariance(3) * np.array([1.0, 2])[:, None, None]),
    "MvStudentT": lambda: pm.MvStudentT("x", scale(name="nu"), mu=location(3), scale=covariance(3)),
    "StickBreakingWeights": lambda: pm.StickBreakingWeights("x", scale(), K=3),
    "Wishart": lambda: pm.Wishart("x", 4, np.eye(2) + 0.3),
    "ZeroSumNormal": lambda: pm.ZeroSumNormal("x", scale(), shape=(2, 3), n_zerosum_axes=2),
    "Interpolated": lambda: pm.Interpolated("x", GRID, np.exp(-(GRID**2))),
    "PolyaGamma": lambda: pm.PolyaGamma("x", scale(), location()),
    "AR": lambda: pm.AR("x", location(2), scale(), init_dist=start(), shape=6),
    "GARCH11": lambda: pm.GARCH11("x", scale(), pm.Uniform("alpha"), 0.2, 1.0, shape=6),
    "EulerMaruyama": lambda: pm.EulerMaruyama("x", 0.1, lambda x, s: (-x, s), [scale()], init_dist=start(), shape=6),
    "GaussianRandomWalk": lambda: pm.GaussianRandomWalk("x", location(), scale(), init_dist=start(), shape=6),
    "MvGaussianRandomWalk": lambda: pm.MvGaussianRandomWalk(
        "x", location(2), cov=covariance(2), init_dist=vector_start(), steps=3
    ),
    "MvStudentTRandomWalk": lambda: pm.MvStudentTRandomWalk(
        "x", nu=4, mu=location(2), scale=covariance(2), init_dist=vector_start(), steps=3
    ),
    "RandomWalk": lambda: pm.RandomWalk("x", innovation_dist=pm.Laplace.dist(0, scale()), init_dist=start(), steps=4),
    "Mixture": lambda: pm.Mixture("x", pm.Dirichlet("w", [1, 2]), [pm.Normal.dist(location()), pm.Cauchy.dist(0, 1)]),
    "NormalMixture": lambda: pm.NormalMixture("x", [0.3, 0.7], location(2), scale(2), shape=3),
    "Censored": lambda: pm.Censored(
        "x", pm.StudentT.dist(scale(), mu=location()), lower=-1, upper=2, observed=[-1, 0.5, 2]
    ),
    "Truncated": lambda: pm.Truncated("x", pm.Gamma.dist(scale(), 2), lower=0.5, upper=3, shape=2),
    "OrderedProbit": lambda: pm.OrderedProbit("x", location(), pt.cumsum(scale(2)), observed=[0, 1, 2, 1]),
    "gp.Latent": lambda: gaussian_process(pm.gp.Latent).prior("x", GRID[:, None], reparameterize=False),
    "gp.HSGP": lambda: pm.Normal("y", gaussian_process(hilbert_space).prior("x", GRID[:, None]), observed=GRID),
}
IN_PYTHON = {"Interpolated", "PolyaGamma"}  # their densities are ops that call another library


@pytest.mark.parametrize("name", MODELS)
def test_in_a_model(name):
    with pm.Model() as model:
        MODELS[name]()
    inputs = model.value_vars
    logp = rewrite_pregrad(model.logp())
    outputs = [logp] if name == "PolyaGamma" else [logp, *pt.grad(logp, inputs, disconnected_inputs="ignore")]
    if name in IN_PYTHON:
        with pytest.warns(UserWarning, match="no rule"):
            f = pm.compile(inputs, outputs, mode="SYMGRAPH")
    else:
        f = natively(pm.compile, inputs, outputs)
    shapes = [value.shape for value in model.initial_point(0).values()]
    points = [[rng.uniform(-1, 1, shape) * spread for shape in shapes] for spread in (1, 1, 8, 8)]
    assert np.isfinite(f(*points[0])[0])
    assert_agree(f, points, rtol=1e-6)


def test_no_continuous_distribution_is_left_out():
    modules = [getattr(pm.distributions, name) for name in ("continuous", "multivariate", "timeseries", "mixture")]
    names = {name for module in modules for name in module.__all__ if inspect.isclass(getattr(module, name))}
    discrete = {name for name in names if name.endswith(("Multinomial", "Poisson", "Binomial"))}
    assert names - discrete - {family.__name__ for family in UNIVARIATE} - set(MODELS) == set()
