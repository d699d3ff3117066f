"""`sample`, against posteriors that are known exactly."""

import gc
import os
import re
import signal
import warnings
import weakref
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py
from pytensor.link.numba.linker import NumbaLinker

from symgraph.pytensor import FallbackWarning, nuts, sample

QUICK = {"draws": 500, "tune": 300, "chains": 2, "random_seed": 1, "quiet": True}


@pytest.fixture(autouse=True)
def native_and_without_numba(monkeypatch):
    monkeypatch.setattr(NumbaLinker, "make_all", lambda *_, **__: pytest.fail("Numba was asked to compile"))
    with warnings.catch_warnings(), pm.pytensorf.pytensor.config.change_flags(mode="NUMBA"):
        warnings.simplefilter("error", FallbackWarning)
        yield


def test_a_conjugate_model_with_data_coordinates_and_seeds():
    with pm.Model(coords={"group": ["a", "b"]}) as model:
        seen = pm.Data("seen", [[1.0, -2.0]] * 3)
        mu = pm.Normal("mu", dims="group")
        pm.Deterministic("twice", 2 * mu, dims="group")
        pm.Gamma("free", 6, 2)
        pm.Normal("y", mu, observed=seen, shape=seen.shape)
    trace = sample(model, **QUICK, target_accept=0.85, idata_kwargs={"log_likelihood": True})
    posterior = trace.posterior
    assert set(posterior.data_vars) == {"mu", "twice", "free"}
    assert {"sample_stats", "observed_data", "log_likelihood"} <= set(trace.children)
    assert posterior["mu"].sel(group="b").mean() == pytest.approx(-1.5, abs=0.08)
    assert posterior["mu"].std(["chain", "draw"]).values == pytest.approx([0.5, 0.5], abs=0.07)
    assert posterior["free"].mean() == pytest.approx(3, abs=0.2)
    np.testing.assert_array_equal(posterior["twice"], 2 * posterior["mu"])
    assert not np.array_equal(*posterior["mu"])
    np.testing.assert_array_equal(sample(model, **QUICK, target_accept=0.85, cores=1).posterior["mu"], posterior["mu"])

    with model:
        pm.set_data({"seen": [[5.0, 0.0]]})
        posterior = sample(**QUICK, var_names=["mu"]).posterior
    assert set(posterior.data_vars) == {"mu"}
    assert posterior["mu"].mean(["chain", "draw"]).values == pytest.approx([2.5, 0], abs=0.12)


def test_bad_points_are_divergences():
    with pm.Model() as model:
        r = pm.Normal("r", 0, 2)
        pm.Potential("inside", 0 * r + pt.linalg.cholesky(pt.stack([[1, r], [r, 1]]))[1, 1] * 1e-9)
    trace = sample(model, **QUICK)
    assert abs(trace.posterior["r"]).max() < 1 and trace.sample_stats["diverging"].any()


def test_python_ops_and_random_deterministics_take_turns():
    with pm.Model() as model:
        mu = pm.Normal("mu", 3)
        pm.Potential("flat", 1e-9 * pt.owens_t(mu, 1.0))
        pm.Deterministic("negated", wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.asarray(-x))(mu))
        pm.Deterministic("noisy", pm.Normal.dist(mu, 10))
    with pytest.warns(FallbackWarning):
        posterior = sample(model, **QUICK).posterior
    assert posterior["mu"].mean() == pytest.approx(3, abs=0.2)
    assert posterior["noisy"].std() == pytest.approx(10, abs=1)
    np.testing.assert_array_equal(posterior["negated"], -posterior["mu"])


def test_discrete_variables_go_to_pymcs_samplers():
    with pm.Model() as model:
        pm.Normal("x", pm.Bernoulli("k", 0.25) * 0.5)
    with pytest.raises(ValueError, match=r"discrete \(k\)"):
        sample(model, nuts_sampler="nutpie")
    posterior = sample(model, **QUICK, cores=1, compute_convergence_checks=False).posterior
    assert posterior["k"].mean() == pytest.approx(0.25, abs=0.07)


def test_a_model_that_cannot_start_says_why():
    with pm.Model() as model:
        pm.HalfNormal("y", pm.HalfNormal("scale"), observed=-1.0)
    with pytest.raises(pm.exceptions.SamplingError, match="Initial evaluation"):
        sample(model, **QUICK)
    with pytest.raises(ValueError, match="no unobserved variable shape"):
        sample(model, var_names=["shape"])


@pytest.fixture
def thawed():
    """As in most programs. The suite itself freezes what it has collected."""
    gc.unfreeze()


@pytest.mark.skipif(os.name != "posix", reason="sends itself a signal")
def test_ctrl_c_keeps_the_draws_so_far(monkeypatch, thawed):
    sent = []

    class Interrupting(nuts.NutpieProgressBarManager):
        def update(self, chains):
            super().update(chains)
            if not sent and all(chain.finished_draws > 200 for chain in chains):
                sent.append(True)
                os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(nuts, "NutpieProgressBarManager", Interrupting)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts by ignoring it
    with pm.Model():
        pm.Normal("x")
        try:
            trace = sample(10**6, tune=100, chains=2, cores=2)
        finally:
            signal.signal(signal.SIGINT, previous)
    assert 0 < trace.posterior.sizes["draw"] < 10**6


def test_no_earlier_finaliser_runs_where_it_could_swallow_ctrl_c(monkeypatch, thawed):
    class Cycle:
        def __init__(self):
            self.itself = self

    held = [Cycle()]
    finaliser = weakref.finalize(held[0], int)
    was_alive = []

    class Collecting(nuts.NutpieProgressBarManager):
        def update(self, chains):
            held.clear()
            gc.collect()
            was_alive.append(finaliser.alive)

    monkeypatch.setattr(nuts, "NutpieProgressBarManager", Collecting)
    with pm.Model():
        pm.Normal("x")
        sample(100, tune=100, chains=1)
    assert was_alive[0]
    gc.collect()
    assert not finaliser.alive


def test_a_users_freeze_outlasts_sampling():
    gc.freeze()
    with pm.Model():
        pm.Normal("x")
        sample(100, tune=100, chains=1)
    assert gc.get_freeze_count() > 0


def test_the_manuals_code_runs():
    page = (Path(__file__).parents[2] / "docs" / "pymc.md").read_text()
    blocks = re.findall(r"(?ms)^```py\n(.*?)^```", page)
    assert blocks
    exec("\n".join(blocks), {})
