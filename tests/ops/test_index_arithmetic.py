"""Integer arithmetic wraps as NumPy's does, even where it ends up as an index or a size."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from tests.helpers import rand, same

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
X = np.arange(11.0)

# Each takes the module, a large k, and a function that gives a number in the dtype of k.
FORMULAS = {
    "product": lambda xp, k, own: k * k * own(77) + own(5),
    "sum": lambda xp, k, own: k + k,
    "quotient": lambda xp, k, own: (k + k) // own(3),
    "negation": lambda xp, k, own: -(k + own(1)),
    "magnitude": lambda xp, k, own: abs(k + own(1)),
    "comparison": lambda xp, k, own: (k + own(9) > k) * own(4),
    "maximum": lambda xp, k, own: xp.maximum(k + own(9), own(2)),
    "narrowing": lambda xp, k, own: k.astype("int32"),
    "widening": lambda xp, k, own: (k + k).astype("int64"),
    "reduced sum": lambda xp, k, own: xp.stack([k, k, k]).sum(dtype="int64" if k.dtype == "int64" else None),
    "reduced product": lambda xp, k, own: xp.stack([k, k, k]).prod(),
}


def position(xp, formula, k):
    found = formula(xp, k, np.dtype(k.dtype).type)
    return found % np.dtype(found.dtype).type(11)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_an_index_or_size_wraps(dtype):
    x, k = T.dvector(), T.scalar(dtype=dtype)
    positions = [position(T, formula, k) for formula in FORMULAS.values()]
    sizes = [T.ones([at]).sum() for at in positions]
    f = sg.function([x, k], [T.stack([x[at] for at in positions]), T.stack(sizes)])
    largest = np.iinfo(dtype).max
    for value in np.array([largest, largest - 1, largest // 3 * 2, 7], dtype):
        with np.errstate(over="ignore"):
            want = [position(np, formula, value) for formula in FORMULAS.values()]
        same(f(X, value), [want, want])


@pytest.mark.parametrize(("dtype", "factor"), [("int32", 1103515245), ("int64", 6364136223846793005)])
def test_arithmetic_on_a_shape_wraps(device, dtype, factor):
    x = T.dvector()
    at = x.shape[0].astype(dtype) * factor % 7
    want = int((np.array([len(X)], dtype) * factor % 7)[0])
    assert want != len(X) * factor % 7
    got = sg.function([x], [x[at], x[at:], T.arange(at), x[:at].shape[0]])(X)
    same(got, [X[want], X[want:], np.arange(want), want])


def test_a_high_power_of_a_shape_wraps():
    x = T.dvector()
    n = x.shape[0]
    assert x[(n * n * n * n * n * n * n * n) % 7].eval({x: np.arange(256.0)}) == 0  # 256**8 is 2**64


def test_constants_wrap_in_a_type_too():
    size = T.constant(2**16, dtype="int32") * T.constant(2**16, dtype="int32") + 1
    assert T.zeros([size]).broadcastable == (True,)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_minibatches_bind_once(dtype):
    data, i = sg.shared(rand(40, 3)), T.scalar(dtype=dtype)
    f = sg.function([i], data[i * 4 : (i + 1) * 4].sum())
    for number in range(10):
        same(f(number), rand(40, 3)[number * 4 : (number + 1) * 4].sum())
    [thunk] = f.program.thunks
    assert thunk.binds == 1


def test_a_product_of_sizes_costs_no_copy():
    x, w = T.dmatrices(2)
    [thunk] = sg.function([x, w], T.dot(x, w).flatten()).program.thunks
    assert len(thunk.code.steps) == 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_range_of_floats_has_numpys_last_bits(dtype):
    bounds = [T.scalar(dtype=dtype) for _ in range(3)]
    values = np.array([-5, 1.1, 1.2], dtype)
    assert sg.function(bounds, T.arange(*bounds))(*values).tolist() == np.arange(*values.tolist(), dtype=dtype).tolist()


def test_a_range_of_integers_has_a_gradient_of_zero():
    start, stop, step = T.lscalars(3)
    gradients = sg.grad(T.arange(start, stop, step).sum(), [start, step])
    same(sg.function([start, stop, step], gradients, on_unused_input="ignore")(1, 9, 2), [0, 0])
