import runpy
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from tests.helpers import rand, same


@pytest.fixture
def example():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "gaussian_process.py"))


def test_it_agrees_with_scikit_learn(example, device):
    x, y = load_diabetes(return_X_y=True)
    x, y, logarithms = 20 * x, (y - y.mean()) / y.std(), rand(12) / 2 + 0.5
    lengths, signal, noise = np.exp(logarithms[:10]), *np.exp(logarithms[10:])
    kernel = RBF(lengths) * ConstantKernel(signal) + WhiteKernel(noise)
    model = GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(x[:40], y[:40])
    likelihood, gradient = model.log_marginal_likelihood(logarithms, eval_gradient=True)

    cost_and_gradient, predict = example["build"](x[:40], y[:40])
    same(cost_and_gradient(logarithms), [-likelihood, -gradient], 1e-9)
    same(predict(logarithms, x[40:50]), model.predict(x[40:50], return_std=True), 1e-9)


def test_it_predicts_held_out_patients(example):
    explained, covered = example["main"]()
    assert explained > 0.45  # about what least squares explains
    assert covered > 0.88
