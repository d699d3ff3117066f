"""A file saved on one platform loads on the others: `python -m tests.platforms.exchange FILE...` checks each."""

import sys

import numpy as np

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor.shared_randomstreams import RandomStreams

NAME = "Gewicht \N{GREEK SMALL LETTER OMEGA}"  # outside Windows' code page
ARRAYS = [
    np.array([2**40, -1]),  # beyond Windows' C long
    np.array([2**64 - 1], "uint64"),
    np.array([-(2**31)], "int32"),
    np.array([0.1, np.inf], "float16"),
    np.array([1 + 2j], "complex64"),
    np.asfortranarray(np.eye(2, 3, dtype=bool)),
]
START = np.arange(6.0).reshape(3, 2) / 8
X = np.arange(9.0).reshape(3, 3) / 16


def model():
    """A training step whose cost has a loop and an index, and which also draws random numbers."""
    x, w = T.dmatrix("x"), sg.shared(START, NAME)
    states, _ = sg.scan(lambda state: x @ state, outputs_info=w, n_steps=2)
    cost = (states[-1] ** 2).sum()
    draws = RandomStreams(7).uniform((4,))
    return sg.function([x], [cost, draws], updates=[(w, w - sg.grad(cost, w))]), w


def save(path):
    step, w = model()
    twin, _ = model()
    sg.save({"step": step, "w": w, "draws": sg.shared(twin(X)[1]), "arrays": [*map(sg.shared, ARRAYS)]}, path)


def load(path):
    saved = sg.load(path)
    cost, draws = saved["step"](X)
    square = X @ X
    np.testing.assert_allclose(cost, ((square @ START) ** 2).sum())
    np.testing.assert_allclose(saved["w"].get_value(), START - 2 * square.T @ square @ START)
    np.testing.assert_array_equal(draws, saved["draws"].get_value())  # a seed gives the same numbers everywhere
    assert saved["w"].name == NAME
    for got, want in zip(saved["arrays"], ARRAYS, strict=True):
        np.testing.assert_array_equal(got.get_value(), want, strict=True)


if __name__ == "__main__":
    for path in sys.argv[1:]:
        load(path)
