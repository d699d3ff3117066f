"""`Unique` and complex sorts, which need no help from the host."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from tests.helpers import same


@pytest.fixture(autouse=True)
def no_fallback():
    with sg.change_flags({"gpuarray.on_host_fallback": "raise"}):
        yield


def test_unique(gpu):
    if not gpu.startswith("cuda"):
        pytest.skip("every GPU gets the same graph, and the contract runs that")
    x = T.fmatrix()
    f = sg.function([x], [part for axis in (None, -1) for part in T.extra_ops.Unique(True, True, True, axis)(x)])
    for given in [[2, np.nan, 2, 0, np.nan], [1, 3, 1, -0.0, 3]], [[7]], np.zeros((2, 0)):
        given = np.array(given, "float32")
        same(f(given), [*np.unique(given.ravel(), True, True, True), *np.unique(given, True, True, True, axis=1)])
    assert [part.tolist() for part in f(np.zeros((0, 3), "float32"))[5:]] == [[0], [0, 0, 0], [3]]


def test_complex_sorts(device):
    parts = np.random.default_rng(0).choice([-1, 0, 2, np.inf, np.nan], (3, 40, 2)).astype("float32")
    given = parts.view("complex64")[..., 0]
    z = T.cmatrix()
    ordered, order = sg.function([z], [T.sort(z), T.argsort(z, 0)])(given)
    np.testing.assert_array_equal(
        np.ascontiguousarray(ordered).view("float32"), np.sort(given, kind="stable").view("float32")
    )
    np.testing.assert_array_equal(order, np.argsort(given, 0, "stable"))
