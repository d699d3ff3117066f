"""Gaussian process regression on the diabetes data that ships with scikit-learn (Efron, Hastie, Johnstone, Tibshirani).

It learns a length scale for each measurement by maximising the marginal likelihood, then predicts held-out patients
with error bars. Run it with `python examples/gaussian_process.py`; SYMGRAPH_FLAGS=device=cuda0 moves it to a GPU.
"""

import numpy as np
from scipy.optimize import minimize
from sklearn.datasets import load_diabetes

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor.slinalg import cholesky, solve_lower_triangular


def covariance(a, b, lengths, signal):
    distances = (((a[:, None, :] - b[None, :, :]) / lengths) ** 2).sum(2)
    return signal * T.exp(-distances / 2)


def build(inputs, targets):
    """Two functions of the logarithms of the length scales, the signal's variance and the noise's variance."""
    x, y = sg.shared(inputs), sg.shared(targets)
    logarithms, new = T.dvector("logarithms"), T.dmatrix("new")
    lengths, signal, noise = T.exp(logarithms[:-2]), T.exp(logarithms[-2]), T.exp(logarithms[-1])

    root = cholesky(covariance(x, x, lengths, signal) + noise * T.eye(x.shape[0], dtype="float64"))
    whitened = solve_lower_triangular(root, y)
    cost = (whitened**2).sum() / 2 + T.log(T.diag(root)).sum() + len(targets) * np.log(2 * np.pi) / 2

    weights = solve_lower_triangular(root, covariance(x, new, lengths, signal))
    mean, variance = whitened @ weights, signal + noise - (weights**2).sum(0)
    cost_and_gradient = sg.function([logarithms], [cost, sg.grad(cost, logarithms)])
    return cost_and_gradient, sg.function([logarithms, new], [mean, T.sqrt(variance)])


def main(training=342):
    data = load_diabetes()
    x, y = ((values - values[:training].mean(0)) / values[:training].std(0) for values in (data.data, data.target))
    cost_and_gradient, predict = build(x[:training], y[:training])
    start = np.zeros(x.shape[1] + 2)
    fit = minimize(lambda at: tuple(cost_and_gradient(at)), start, jac=True, bounds=[(-5, 5)] * len(start))

    mean, deviation = predict(fit.x, x[training:])
    errors = mean - y[training:]
    explained = 1 - np.mean(errors**2) / y[training:].var()
    covered = np.mean(abs(errors) < 1.96 * deviation)
    print(f"negative log likelihood {fit.fun:.1f} after {fit.nit} steps")
    print("shortest length scales:", ", ".join(data.feature_names[k] for k in np.argsort(fit.x[:-2])[:3]))
    print(f"on {len(errors)} held-out patients: R² {explained:.2f}, {covered:.0%} inside the 95% interval")
    return explained, covered


if __name__ == "__main__":
    main()
