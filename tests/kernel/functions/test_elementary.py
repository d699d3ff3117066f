"""Our own elementary functions, in units in the last place, against NumPy's extended precision."""

import numpy as np
import pytest

import symgraph.tensor as T
from tests.helpers import missing_tool, run

FUNCTIONS = {
    "exp": (T.exp, np.exp, 2),
    "log": (T.log, np.log, 2),
    "expm1": (T.expm1, np.expm1, 4),
    "log1p": (T.log1p, np.log1p, 4),
    "tanh": (T.tanh, np.tanh, 4),
    "sigmoid": (T.nnet.sigmoid, lambda x: 1 / (1 + np.exp(-x)), 4),
    "softplus": (T.nnet.softplus, lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))), 4),
}


def samples(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    any_bits = np.frombuffer(rng.bytes(100_000 * info.bits // 8), dtype)
    edges = np.log(np.array([info.max, info.tiny, info.smallest_subnormal], "float64"))
    ranges = [rng.uniform(-limit, limit, 50_000) for limit in (1e-3, 1, 4, 25, 110, 760)]
    near = [centre + rng.uniform(-1, 1, 10_000) * width for centre in (*edges, 1, -1) for width in (1e-4, 0.7)]
    special = [0, np.inf, np.nan, 1, info.max, info.tiny, info.smallest_subnormal, info.eps]
    return np.concatenate([any_bits, *ranges, *near, special, np.negative(special), [-0.0]], dtype=dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_in_ulps(name, dtype):
    if np.finfo(np.longdouble).nmant <= np.finfo(dtype).nmant:
        missing_tool("this platform has no extended precision to compare with")
    ours, reference, limit = FUNCTIONS[name]
    x = samples(dtype)
    got = run(ours, x)
    with np.errstate(all="ignore"):
        exact = reference(x.astype(np.longdouble))
        rounded = exact.astype(dtype)
        ulps = np.abs(got - exact) / np.spacing(np.minimum(np.abs(rounded), np.finfo(dtype).max / 2))
    ordinary = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~ordinary], rounded[~ordinary])
    assert ulps[ordinary].max() <= limit, x[ordinary][ulps[ordinary].argmax()]
    np.testing.assert_array_equal(np.signbit(got[ordinary]), np.signbit(rounded[ordinary]))


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint64"])
def test_integer_division_never_traps(device, dtype):
    info = np.iinfo(dtype)
    edges = np.array([info.min, info.max, 0, 1, 2, 7, *([-1, -2, -7] if info.min else [])], dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(edges, edges))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(run(lambda a, b: [a // b, a % b], a, b), [a // b, a % b])


def test_float_division_and_remainder_follow_numpy(device):
    edges = np.array([0.0, -0.0, 1, -1, 0.1, 7.5, -7.5, 1e300, np.inf, -np.inf, np.nan])
    a, b = (grid.ravel() for grid in np.meshgrid(edges, edges))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(run(lambda a, b: [a // b, a % b], a, b), [a // b, a % b])
